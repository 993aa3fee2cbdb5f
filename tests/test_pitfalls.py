"""Slips and awkward data that users of Bayesian regression tools often bring."""

import pickle
import random
import socket

import numpy as np
import pytest
from scipy import stats

import ppl_pfn

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ONE = {"row": [0]}


def model(prior, row):
    """From the statements of the two functions, separated by semicolons."""
    prior, row = (text.replace("; ", "\n    ") for text in (prior, row))
    names = prior.rpartition("return")[2]
    return ppl_pfn.parse(f"def latent_prior():\n    {prior}\ndef sample_single_example({names}):\n    {row}\n")


def get_error_message(action, *arguments):
    with pytest.raises(ppl_pfn.DataError) as raised:
        action(*arguments)
    return str(raised.value)


@pytest.fixture(scope="module")
def groups():
    return model("a[g] ~ Normal(0, 2); return a", "input g: category; y ~ Normal(a[g], 1); return g, y")


@pytest.fixture(scope="module")
def bounded():
    """The prior of `top` is Pareto with the index 1, so after n rows it is Pareto from their maximum, with 1 + n."""
    return model("e ~ Exponential(1); top = exp(e); return top", "y ~ Uniform(0, top); return y")


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (True, False), ("yes", "no")])
def test_a_binary_mean_is_the_probability_of_true_whatever_comes_first(yes, no):
    coin = model("p ~ Beta(1, 1); return p", "y ~ Bernoulli(p); return y")
    for column in [no] + [yes] * 7, [yes] * 7 + [no]:
        assert coin.fit({"y": column}).predict(ONE).mean[0] == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("ids", [[1, 2, 3], [87, 5, 1000], ["z", "10", "9"]])
def test_group_ids_are_labels_and_answers_keep_the_order_of_the_queries(groups, ids):
    fit = groups.fit({"g": ids, "y": [-2.5, 0, 2.5]})
    prediction = fit.predict({"other": range(4), "g": [ids[2], ids[0], ids[1], ids[2]]})
    assert prediction.mean == pytest.approx([2, -2, 0, 2], abs=0.1)


def test_a_new_level_gets_its_declared_prior_and_is_named(groups):
    prediction = groups.fit({"g": ["oak"], "y": [3.0]}).predict({"g": ["Oak"]})
    assert (prediction.mean[0], prediction.sd[0]) == pytest.approx((0, np.sqrt(5)), abs=0.1)
    assert "no observed row has the `g` 'Oak'" in prediction.notices[0]


@pytest.mark.parametrize(("team", "index"), [(0, "-1"), (4, "3"), (1.5, "0.5")])
def test_a_computed_index_out_of_range_is_named_and_never_wraps(team, index):
    league = model("w[3] ~ Normal(0, 1); return w", "input team; y ~ Normal(w[team - 1], 1); return team, y")
    cause = f"An index at <program>:6 comes to {index}, but must be a whole number from 0 to 2."
    for message in (
        get_error_message(league.fit, {"team": [1, team], "y": [0, 0]}),
        get_error_message(league.fit({"team": [3], "y": [0]}).predict, {"team": [1, team]}),
    ):
        assert "row 1" in message and cause in message


def test_two_categories_on_one_axis_get_a_way_out():
    with pytest.raises(ppl_pfn.ProgramError, match="share their levels, number those"):
        model(
            "w[home] ~ Normal(0, 1); return w",
            "input home: category, away: category; y ~ Normal(w[home] - w[away], 1); return home, away, y",
        )


def test_a_constant_target_keeps_its_spread():
    program = model(
        "t ~ Gamma(2, 2); m ~ Normal(5000, 1 / sqrt(t)); return m, t", "y ~ Normal(m, 1 / sqrt(t)); return y"
    )
    exact = stats.t(10, 5000, np.sqrt(2 / 5 * 8 / 7))
    prediction = program.fit({"y": [5000] * 6}).predict(ONE)
    assert prediction.quantile([0.1, 0.5, 0.9])[0] == pytest.approx(exact.ppf([0.1, 0.5, 0.9]), abs=0.06)


def test_small_differences_of_large_values_survive():
    epoch, x = 1.7e9, np.array([1.0, 2, 3])
    program = model("b ~ Normal(0, 1); return b", "input t; y ~ Normal(1.7e9 + b * (t - 1.7e9), 1); return t, y")
    prediction = program.fit({"t": epoch + x, "y": epoch + x}).predict({"t": [epoch + 5]})
    assert (prediction.mean[0] - epoch, prediction.sd[0]) == pytest.approx((5 * 14 / 15, np.sqrt(40 / 15)), abs=0.08)


def test_huge_counts_do_not_blur_small_ones():
    program = model("r[g] ~ Gamma(1, 1e-7); return r", "input g: category; n ~ Poisson(r[g]); return g, n")
    counts = np.array([[2, 1], [300, 320], [5_000_000, 5_002_000]])
    prediction = program.fit({"g": list("aabbcc"), "n": counts.ravel()}).predict({"g": list("abc")})
    exact = stats.nbinom(1 + counts.sum(axis=1, keepdims=True), (2 + 1e-7) / (3 + 1e-7))
    edges = exact.ppf([0.1, 0.5, 0.9])
    assert prediction.cdf(edges) == pytest.approx(exact.cdf(edges), abs=0.04)


def test_a_row_with_no_exposure_has_no_events():
    program = model("r ~ Gamma(2, 1); return r", "input years; n ~ Poisson(r * years); return years, n")
    prediction = program.fit({"years": [3, 0], "n": [10, 0]}).predict({"years": [0, 1]})
    assert prediction.mean == pytest.approx([0, 3], rel=0.05)


def test_data_far_from_the_prior_stay_in_its_bounds_and_are_named():
    fit = model("m ~ Uniform(0.1, 0.9); return m", "y ~ Normal(m, 0.1); return y").fit({"y": [-0.6] * 5})
    draws = fit.latents(500)["m"]
    assert draws.min() >= 0.1 and draws.mean() == pytest.approx(0.1 + 0.002 / 0.7, abs=5e-4)
    assert "conflict" in fit.conflicts[0]


def test_a_row_that_bounds_a_latent_does_not_leak_when_left_out(bounded):
    prediction = bounded.fit({"y": [19, 60, 40, 42]}).leave_one_out()
    exact = np.log([0.8 / 60, 0.8 / 60 * (42 / 60) ** 4, 0.8 / 60, 0.8 / 60])
    assert prediction.log_prob(prediction.observed) == pytest.approx(exact, abs=0.25)


def test_a_row_that_bounds_a_latent_is_explained_by_a_real_deletion(bounded):
    explanation = ppl_pfn.explain(bounded.fit({"y": [19, 60, 40, 42]}), ONE)
    assert explanation.row_effects[0, 1] == pytest.approx(60 * 5 / 8 - 42 * 4 / 6, abs=1.5)


def test_a_forgotten_noise_is_named():
    program = model("b ~ Normal(0, 1); return b", "input x; y = b * x; return x, y")
    assert "`y` has no noise of its own" in get_error_message(program.fit, {"x": [1, 2], "y": [1.1, 1.9]})


def test_an_impossible_input_is_not_blamed_on_the_target():
    program = model("c ~ Gamma(3, 1); return c", "w[2] ~ Dirichlet(c); y ~ Normal(w[0], 1); return w, y")
    message = get_error_message(program.fit, {"w": np.array([[0.5, 0.5], [0.2, 0.2]]), "y": [0, 0]})
    assert "row 1: <program> cannot produce this row's `w`." in message


@pytest.mark.parametrize(
    "row",
    [
        "y ~ Normal(b, 1); return b, y",
        "y ~ Normal(b, 1); return k, y",
        "input x; m = b * x; y ~ Normal(m, 1); return x, m, y",
        "x ~ Normal(0, 1); m = b * x; y ~ Normal(m, 1); return x, m, y",
    ],
)
def test_an_input_that_the_latents_fix_is_refused_and_not_ignored(row):
    with pytest.raises(ppl_pfn.ProgramError, match="has no density to condition on"):
        model("k ~ Bernoulli(0.5); b ~ Normal(k, 1); return k, b", row)


def test_an_item_in_brackets_is_not_taken_for_a_scalar_of_a_like_name():
    items = {"x[0]": [0], "x[1]": [1], "x[2]": [2]}
    beside = model("return", "input x[3], x_2; y ~ Normal(x[2] + 10 * x_2, 0.01); return x, x_2, y").fit()
    for name in "x_2", "X.2":
        assert beside.predict(items | {name: [3]}).mean == pytest.approx([32], abs=0.01)
    assert "there is no column 'x_2'" in get_error_message(beside.predict, items)
    target = model("return", "input x[3]; x_2 ~ Normal(x[2], 0.01); return x, x_2").fit()
    assert target.predict(items).mean == pytest.approx([2], abs=0.01)


def test_the_calibration_plot_spreads_censored_rows_past_their_bounds():
    pytest.importorskip("matplotlib")
    program = model("return", "input ended; wait ~ RightCensored(Exponential(1), event=ended); return ended, wait")
    wait = stats.expon.ppf((np.arange(300) + 0.5) / 300)
    fit = program.fit({"ended": wait < 0.3, "wait": np.minimum(wait, 0.3)})
    [line] = ppl_pfn.plot(fit.predict()).axes[1].lines
    assert line.get_ydata() == pytest.approx(line.get_xdata(), abs=0.08)


def test_a_fit_leaves_global_random_state_alone_and_opens_no_socket(groups, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("a socket was opened"))

    def state():
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    before = state()
    fit = groups.fit({"g": ["a", "b"], "y": [1.0, 2.0]})
    fit.predict({"g": ["a", "new"]}).sample(10)
    fit.latents(10)
    assert state() == before


@pytest.mark.parametrize("large", [3_000, 50_000, 5_000_000])
def test_group_effects_reach_counts_far_above_the_prior_s_centre(large):
    program = model("a[g] ~ Normal(0, 10); return a", "input g: category; n ~ Poisson(exp(a[g])); return g, n")
    prediction = program.fit({"g": list("aabbcc"), "n": [2, 1, 30, 32, large, large]}).predict({"g": list("abc")})
    assert prediction.mean == pytest.approx([1.5, 31, large], rel=0.05)
