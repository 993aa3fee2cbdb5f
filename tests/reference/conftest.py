import itertools

import numpy as np
import pytest

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.training.tasks import sample_task


@pytest.fixture
def posterior_of():
    """From the statements of the two functions, split at semicolons. The target is `y`."""

    def build(prior, row, y, **inputs):
        prior, row = (text.split("; ") for text in (prior, row))
        latents = ", ".join(line.split()[0].split("[")[0] for line in prior if not line.startswith("factor"))
        body = "\n    ".join
        source = (
            f"def latent_prior():\n    {body(prior)}\n    return {latents}\n"
            f"def sample_single_example({latents}):\n    {body(row)}\n    return {', '.join([*inputs, 'y'])}\n"
        )
        rows = Rows({name: np.array(values) for name, values in inputs.items()}, np.array(y, float), np.arange(len(y)))
        return Posterior(derive_likelihood(compile_program(source)), rows, Resolution())

    return build


@pytest.fixture
def generated():
    """Posteriors of random programs that have a density, each with a run (1, column) that fits its rows."""

    def posteriors():
        for seed in itertools.count():
            task = sample_task(seed, max_rows=4, held_out=seed % 4 == 0)
            likelihood = derive_likelihood(task.program)
            if (
                len(task.observed) == 4 and not likelihood.is_likelihood_free
            ):  # JAX compiles each op anew for each shape
                posterior = Posterior(likelihood, task.observed, Resolution())
                positions = 0.6 * np.random.default_rng(seed).standard_normal((32, posterior.dimension))
                log_likelihood = posterior.compute_log_likelihood(positions)
                if log_likelihood.max() > -1e4:
                    yield posterior, positions[[log_likelihood.argmax()]]

    return lambda count: itertools.islice(posteriors(), count)
