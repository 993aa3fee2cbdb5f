from dataclasses import dataclass

import numpy as np
import pytest

import ppl_pfn

PROGRAMS = {
    "line": """
def latent_prior():
    a ~ Normal(0, 2)
    b ~ Normal(0, 2)
    return a, b

def sample_single_example(a, b):
    input x
    y ~ Normal(a + b * x, 0.5)
    return x, y
""",
    "flat": """
def latent_prior():
    a ~ Normal(0, 2)
    return a

def sample_single_example(a):
    y ~ Normal(a, 0.5)
    return y
""",
    "groups": """
def latent_prior():
    a[county] ~ Normal(0, 2)
    return a

def sample_single_example(a):
    input county: category
    y ~ Normal(a[county], 0.5)
    return county, y
""",
    "curve": """
def latent_prior():
    f ~ GP("rbf", 1, 1)
    return f

def sample_single_example(f):
    input x
    y ~ Normal(f(x), 0.05)
    return x, y
""",
    "coin": """
def latent_prior():
    p ~ Beta(1, 1)
    return p

def sample_single_example(p):
    y ~ Bernoulli(p)
    return y
""",
    "die": """
def latent_prior():
    p[3] ~ Dirichlet(1)
    return p

def sample_single_example(p):
    y ~ Categorical(p)
    return y
""",
}


@dataclass
class Conjugate:
    """The exact answers for a linear model with weights from Normal(0, 2) and noise of 0.5."""

    design: np.ndarray
    y: np.ndarray

    def weights(self):
        covariance = np.linalg.inv(self.design.T @ self.design / 0.25 + np.eye(self.design.shape[1]) / 4)
        return covariance @ self.design.T @ self.y / 0.25, covariance

    def predict(self, design):
        mean, covariance = self.weights()
        return design @ mean, np.sqrt(((design @ covariance) * design).sum(axis=-1) + 0.25)

    def without(self, row):
        return Conjugate(np.delete(self.design, row, axis=0), np.delete(self.y, row))


@pytest.fixture(scope="session")
def programs():
    return PROGRAMS


@pytest.fixture(scope="session")
def models():
    return {name: ppl_pfn.parse(text) for name, text in PROGRAMS.items()}


@pytest.fixture(scope="session")
def conjugate():
    return Conjugate


@pytest.fixture(scope="session")
def line_data():
    """The last row alone lies far out, so that reweighting cannot delete it."""
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(-1, 1, 19), 7)
    return {"x": x, "y": 1 + 0.7 * x + np.append(rng.normal(0, 0.5, 19), 2)}


@pytest.fixture(scope="session")
def line_fit(models, line_data):
    return models["line"].fit(line_data)


@pytest.fixture(scope="session")
def exact_line(line_data):
    return Conjugate(np.vander(line_data["x"], 2, increasing=True), line_data["y"])


@pytest.fixture(scope="session")
def group_data():
    return {"county": ["Aitkin"] * 4 + ["$5 to $9^"] * 3 + ["_lone"], "y": [1.2, 0.8, 1.9, 1.1, -1, -0.4, -1.3, 2.5]}


@pytest.fixture(scope="session")
def exact_groups(group_data):
    levels = np.unique(group_data["county"])
    return Conjugate(1.0 * (np.array(group_data["county"])[:, None] == levels), np.array(group_data["y"]))
