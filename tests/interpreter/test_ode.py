"""`solve_ode` against closed forms and SciPy's solvers."""

import numpy as np
import pytest
from scipy import integrate, stats

import ppl_pfn
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.interpreter import ode
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.targets.posterior import Posterior, Resolution

PHARMACOKINETICS = """
def compute_rates(time, amounts, ka, ke):
    return [-ka * amounts[0], ka * amounts[0] - ke * amounts[1]]

def latent_prior():
    ka[subject] ~ LogNormal(0.5, 0.3)
    ke ~ LogNormal(-2, 0.3)
    lag ~ Uniform(0, 0.4)
    fraction ~ Beta(4, 2)
    return ka, ke, lag, fraction

def sample_single_example(ka, ke, lag, fraction):
    input subject: category, dose, hours
    t = hours - lag
    k = ka[subject]
    y ~ Normal(AMOUNT, 0.3)
    return subject, dose, hours, y
"""
SOLVED = PHARMACOKINETICS.replace("AMOUNT", "solve_ode(compute_rates, [fraction * dose, 0], t, k, ke)[1]")
CLOSED_FORM = PHARMACOKINETICS.replace("AMOUNT", "fraction * dose * k / (k - ke) * (exp(-ke * t) - exp(-k * t))")
DOSES = {
    "subject": np.array(["a", "b", "a", "a", "b", "a", "b"]),
    "dose": np.array([4.0, 4, 4, 8, 4, 4, 4]),
    "hours": np.array([6.0, 1, 0, 2, 1, 0.7, 12]),
}
AMOUNTS = np.array([1.4, 1.9, -0.2, 4.4, 2.1, 1.3, 0.6])


@pytest.fixture(params=["exponential", "steps"])
def linear_method(request, monkeypatch):
    if request.param == "steps":
        monkeypatch.setattr(ode, "is_exponential_faster", lambda *_: False)


def build_program(derivative, initial, prior="a ~ LogNormal(0, 0.5)", distribution="Normal(VALUE, 0.1)"):
    value = "state[0]" if "[" in initial else "state"
    return (
        f"def compute_rates(t, y, a):\n    return {derivative}\n"
        f"def latent_prior():\n    {prior}\n    return a\n"
        f"def sample_single_example(a):\n    input t\n    state = solve_ode(compute_rates, {initial}, t, a)\n"
        f"    y ~ {distribution.replace('VALUE', value)}\n    return t, y\n"
    )


def solve(derivative, initial, times):
    """The states (item, time) and the step counts, where the parameter `a` is 1."""
    program = compile_program(build_program(derivative, initial))
    (node,) = [node for node in program.nodes if node.op == "ode"]
    known = {program.inputs["t"]: np.array([[times]], float), program.latents["a"]: np.ones((1, 1, 1))}
    values = Evaluator().run(find_ancestors(node.args, known), known)
    solution = ode.solve_node(Evaluator(), node, *(values[arg] for arg in node.args))
    return solution.states.reshape(-1, len(times)), solution.step_counts.ravel()


def build_posterior(source):
    rows = Rows(DOSES, AMOUNTS, np.arange(len(AMOUNTS)))
    return Posterior(derive_likelihood(compile_program(source)), rows, Resolution())


@pytest.mark.parametrize(
    ("derivative", "initial", "times", "expected"),
    [
        ("-a * y", "2", [3, 0, -2, 3, 18, 0.01], lambda t: 2 * np.exp(-t)),
        ("a", "1", [-1, 5], lambda t: 1 + t),
        ("t * y", "1", [2, -3], lambda t: np.exp(t * t / 2)),
        ("[[0, a], [-a, 0]] @ y", "[0, 1]", [1, 30, -8], lambda t: [np.sin(t), np.cos(t)]),
        ("y[[1, 0]] * [a, -a]", "[0, 1]", [1, 2], lambda t: [np.sin(t), np.cos(t)]),
        ("-1e7 * (y - t)", "0", [1, 50], lambda t: t - 1e-7),
        ("1 if 70 < t and t < 70.001 else 0", "0", [69, 100], lambda t: 0.001 * (t > 71)),
        ("1 if t - 12 * floor(t / 12) < 0.01 else 0", "0", [6, 606], lambda t: 0.01 * np.ceil(t / 12)),
        ("sum([2, 3] * (t > [1, 4]))", "0", [3, 5], lambda t: 2 * (t - 1) + 3 * (t - 4).clip(0)),
        ("[1, 2, -1][floor(t / 7)]", "0", [7, 21], lambda t: np.array([7, 14])),
        ("abs(t + 3)", "0", [-6, -1], lambda t: np.array([-9, -2.5])),
        ("sqrt(max(t - 5, 0))", "0", [4, 9], lambda t: (t - 5).clip(0) ** 1.5 / 1.5),
        ("1 if y < 2 else 3", "1", [0.5, 3], lambda t: np.array([1.5, 8])),
    ],
)
@pytest.mark.usefixtures("linear_method")
def test_the_solution_is_the_closed_form(derivative, initial, times, expected):
    states, step_counts = solve(derivative, initial, times)
    np.testing.assert_allclose(states, np.atleast_2d(expected(np.array(times, float))), rtol=2e-5, atol=1e-14)
    assert step_counts.max() < 200


@pytest.mark.parametrize(
    ("derivative", "initial", "times"),
    [
        ("[(0.6 - 0.03 * y[1]) * y[0], (0.02 * y[0] - 0.8) * y[1]]", [30, 4], [1, 7, 20]),
        ("[y[1], 300 * (1 - y[0] ** 2) * y[1] - y[0]]", [2, 0], [100, 400]),
        (
            "[1e4 * y[1] * y[2] - 0.04 * y[0], 0.04 * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2]",
            [1, 0, 0],
            [0.4, 40, 4e6],
        ),
    ],
    ids=["Lotka-Volterra", "van der Pol", "Robertson"],
)
def test_the_solution_is_that_of_scipy(derivative, initial, times):
    compute_rates = eval(f"lambda t, y: {derivative}")
    expected = integrate.solve_ivp(compute_rates, (0, times[-1]), initial, "LSODA", times, rtol=1e-10, atol=1e-18).y
    states, step_counts = solve(derivative, str(initial), times)
    np.testing.assert_allclose(states, expected, rtol=3e-5)
    assert step_counts.max() < 500


def test_only_the_times_past_a_failure_have_no_value():
    states, step_counts = solve("y * y", "1", [0.5, 1.01, np.nan, np.inf])
    np.testing.assert_allclose(states[0], [2, np.nan, np.nan, np.nan], rtol=1e-5)
    assert np.isfinite(step_counts).all()
    states, step_counts = solve("[y[1], -1e8 * y[0]]", "[1, 0]", [1e-4, 10])
    np.testing.assert_allclose(states[0], [np.cos(1), np.nan], rtol=1e-5)
    assert np.isinf(step_counts).tolist() == [False, True]


@pytest.mark.parametrize(
    ("derivative", "initial", "expected"),
    [
        ("[-a * y[0], a * y[0] - y[1]]", "[1, 0]", lambda t: [np.exp(-t), t * np.exp(-t)]),
        ("1e9 - 1e-3 * a * y", "0", lambda t: [-1e12 * np.expm1(-1e-3 * t)]),
        ("[-1000 * y[0], -a * y[1] / 100]", "[0, 2]", lambda t: [0 * t, 2 * np.exp(-t / 100)]),
    ],
    ids=["equal rates", "large offset", "stiff"],
)
def test_a_linear_system_takes_no_steps(derivative, initial, expected):
    times = np.array([0, 1e-6, 0.3, 5, 100])
    states, step_counts = solve(derivative, initial, times)
    np.testing.assert_allclose(states, expected(times), rtol=1e-9)
    assert not step_counts.any()


@pytest.mark.usefixtures("linear_method")
def test_a_decayed_state_stays_a_valid_rate():
    states, _ = solve("[-50 * y[0], 50 * y[0] - 9 * y[1]]", "[1, 0]", np.linspace(10, 1000, 50))
    assert (states >= 0).all() and states.max() < 1e-13


def test_rows_with_the_same_parameters_share_a_lane(monkeypatch):
    sizes, solve_problems = [], ode.solve_linear_problems

    def record_sizes(dynamics, initial, lanes, times):
        sizes.append((initial.shape[1], len(times)))
        return solve_problems(dynamics, initial, lanes, times)

    monkeypatch.setattr(ode, "solve_linear_problems", record_sizes)
    posterior = build_posterior(SOLVED.replace("hours - lag", "hours + lag"))
    posterior.compute_log_likelihood(np.random.default_rng(0).standard_normal((5, posterior.dimension)))
    assert sizes == [(5 * 3, 5 * 6)]  # three pairs of a subject and a dose, and one repeated row


@pytest.mark.usefixtures("linear_method")
def test_the_likelihood_and_its_derivatives_are_those_of_the_closed_form():
    solved, closed_form = build_posterior(SOLVED), build_posterior(CLOSED_FORM)
    positions = np.random.default_rng(0).standard_normal((20, solved.dimension))
    for method in ("compute_value_and_grad", "compute_value_grad_fisher"):
        found, expected = (getattr(posterior, method)(positions) for posterior in (solved, closed_form))
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-5)
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-3, atol=1e-3)


def test_the_numpyro_model_has_the_density_and_the_gradient_of_the_closed_form():
    import jax
    from numpyro import handlers

    from ppl_pfn.samplers.nuts.model import model, use_jax_settings
    from ppl_pfn.samplers.nuts.noise import to_sites

    def compute_value_and_grad(source):
        posterior = build_posterior(source.replace("hours - lag", "hours + lag"))
        position = np.random.default_rng(0).standard_normal((1, posterior.dimension))
        sites = {name: values[0] for name, values in to_sites(posterior, position).items()}
        with use_jax_settings():
            function = jax.value_and_grad(lambda sites: handlers.substitute(model, sites)(posterior).sum())
            return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.jit(function)(sites))])

    np.testing.assert_allclose(compute_value_and_grad(SOLVED), compute_value_and_grad(CLOSED_FORM), rtol=1e-4)


def test_an_epidemic_has_the_posterior_of_a_grid_also_when_it_is_saved(tmp_path):
    source = """
def compute_rates(time, state, beta):
    infections = beta * state[0] * state[1] / 500
    return [-infections, infections - 0.3 * state[1]]

def latent_prior():
    beta ~ LogNormal(0, 1)
    return beta

def sample_single_example(beta):
    input day
    states = solve_ode(compute_rates, [497, 3], [day - 1, day], beta)
    cases ~ Poisson(states[0, 0] - states[1, 0])
    return day, cases
"""
    cases, betas = np.array([2, 5, 3, 9, 11, 20, 22, 35]), np.linspace(0.5, 0.9, 200)

    def compute_rates(time, state):
        susceptible, infected = np.split(state, 2)
        infections = betas * susceptible * infected / 500
        return np.concatenate([-infections, infections - 0.3 * infected])

    states = integrate.solve_ivp(compute_rates, (0, 15), np.repeat([497, 3], 200), t_eval=range(16), rtol=1e-9).y
    incidence = -np.diff(states[:200])
    weights = stats.poisson.pmf(cases, incidence[:, :8]).prod(axis=1) * stats.lognorm.pdf(betas, 1)
    weights /= weights.sum()
    fit = ppl_pfn.parse(source).fit({"day": np.arange(1, 9), "cases": cases})
    fit.save(tmp_path / "epidemic.fit")
    for candidate in (fit, ppl_pfn.load_fit(tmp_path / "epidemic.fit")):
        assert candidate.predict({"day": [15]}).mean[0] == pytest.approx(weights @ incidence[:, 14], rel=0.01)
        assert candidate.latents()["beta"].mean() == pytest.approx(weights @ betas, abs=0.003)


def test_draws_that_diverge_get_no_weight():
    times, observed, rates = np.array([0.5, 1.0]), np.array([1.3, 1.9]), np.linspace(0.01, 0.99, 2000)
    weights = stats.norm.pdf(observed, 1 / (1 - rates[:, None] * times), 0.1).prod(axis=1) * stats.lognorm.pdf(
        rates, 0.5
    )
    fit = ppl_pfn.parse(build_program("a * y * y", "1")).fit({"t": times, "y": observed})
    assert fit.latents()["a"].mean() == pytest.approx(weights @ rates / weights.sum(), abs=0.004)
    with pytest.raises(ppl_pfn.DataError, match="`solve_ode` does not reach this time"):
        fit.predict({"t": [500.0]})


def test_the_step_limit_is_never_silent():
    model = ppl_pfn.parse(build_program("[y[1], -a * a * y[0]]", "[1, 0]"))
    with pytest.raises(ppl_pfn.LimitError, match="steps at 100% of the prior"):
        model.fit({"t": [1e7], "y": [0.0]})
    fit = model.fit({"t": [0.5, 1.0], "y": [0.9, 0.5]})
    with pytest.raises(ppl_pfn.LimitError, match="steps for these queries"):
        fit.predict({"t": [1.0, 1e7]})


def test_a_simulation_follows_the_solution():
    source = build_program("-a * y", "5", "a ~ Uniform(0.5, 0.500001)", "Normal(VALUE, 1e-9)")
    times = np.array([2.0, 0, 1])
    simulated = ppl_pfn.simulate(ppl_pfn.parse(source), {"t": times})
    np.testing.assert_allclose(simulated.targets[0], 5 * np.exp(-times / 2), rtol=1e-4)
