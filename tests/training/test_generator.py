"""The random programs and tasks that the network is trained on."""

import numpy as np
import pytest

from ppl_pfn.errors import DataError
from ppl_pfn.interpreter.simulation import simulate
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.constructs import CONSTRUCTS
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.functions import KERNELS, NAMED, VECTOR
from ppl_pfn.training.generator import HELD_OUT, sample_program
from ppl_pfn.training.generator.columns import draw_columns
from ppl_pfn.training.generator.programs import KINDS
from ppl_pfn.training.generator.script import find_identifiers
from ppl_pfn.training.tasks import EXPENSIVE_KINDS, sample_task, sample_task_for

KEYWORDS = {"const", "for", "if", "elif", "else", "and", "or", "not", "input", "category", "pi", "logits"}
LANGUAGE = {*FAMILIES, *NAMED, *VECTOR, *KERNELS, *KEYWORDS, "GP", "relu", "clip", "dot", "mean"}
LANGUAGE |= {name for name in CONSTRUCTS if not name.endswith("Distribution")}
LANGUAGE.add("solve_ode")
LANGUAGE |= {"date", "labels", "scale_tril", "diag", "diag_pre_multiply", "nested_intercepts", "kernel_sum"}
LANGUAGE |= {"arange", "bspline", "kernel_product", "level_gps"}


def sample_programs(count, **options):
    return [sample_program(np.random.default_rng(seed), **options) for seed in range(count)]


def collect_vocabulary(drawn):
    return set().union(*(find_identifiers(program.source) | program.tags for program in drawn))


@pytest.fixture(scope="module")
def training_programs():
    return sample_programs(2000)


@pytest.fixture(scope="module")
def held_out_programs():
    return sample_programs(150, held_out=True)


@pytest.fixture(scope="module")
def tasks():
    return [sample_task(seed) for seed in range(200)]


def test_training_covers_the_language_but_for_what_is_held_out(training_programs):
    seen = collect_vocabulary(training_programs)
    assert LANGUAGE - seen == LANGUAGE & HELD_OUT
    assert not seen & HELD_OUT
    assert seen >= set(KINDS)


def test_each_held_out_program_has_something_held_out(held_out_programs):
    assert all(program.tags & HELD_OUT for program in held_out_programs)
    assert collect_vocabulary(held_out_programs) >= HELD_OUT


def test_programs_compile_and_run_forwards(training_programs, held_out_programs):
    rng = np.random.default_rng(0)
    for drawn in training_programs[:200] + held_out_programs[:50] + sample_programs(100, misspecified=True):
        program = compile_program(drawn.source)
        simulator = compile_program(drawn.sibling) if drawn.sibling else program
        rows = simulate(simulator, draw_columns(drawn.columns, 8, 4, rng), 12, rng).rows
        assert set(rows.inputs) >= set(program.inputs)
        if drawn.sibling or "epsilon_prior" not in drawn.tags:
            assert np.isfinite(rows.target).all(), drawn.source


@pytest.mark.parametrize("options", [{}, {"held_out": True}, {"misspecified": True}])
def test_a_task_depends_on_its_seed_alone(options):
    first, other, second = (sample_task(seed, **options) for seed in (5, 6, 5))
    assert first.program.source == second.program.source != other.program.source
    np.testing.assert_equal(first.observed.target, second.observed.target)
    np.testing.assert_equal(first.queries.inputs, second.queries.inputs)


def test_the_truth_is_the_observed_rows_followed_by_the_queries(tasks):
    for task in tasks:
        assert len(task.truth.rows) == len(task.observed) + 16
        np.testing.assert_equal(task.truth.rows.target[: len(task.observed)], task.observed.target)
        assert np.isnan(task.queries.target).all()
        assert np.isfinite(task.observed.target).all()


def test_data_sets_are_mostly_small_and_costly_ones_always(tasks):
    assert 15 <= np.median([len(task.observed) for task in tasks]) <= 40
    assert max(len(task.observed) for task in tasks if task.tags & EXPENSIVE_KINDS) <= 100
    assert all(len(sample_task(seed, max_rows=5).observed) <= 5 for seed in range(20))


def test_misspecified_data_lie_in_the_support():
    for seed in range(100):
        task = sample_task(seed, misspecified=True)
        target, support = task.observed.target, task.program.target.support
        assert task.truth is None
        assert set(task.observed.inputs) == set(task.program.inputs)
        assert ((support.low <= target) & (target <= support.high)).all()
        assert not support.integer or (target == np.floor(target)).all()


GROUPED = """
def latent_prior():
    a[g] ~ Normal(0, 1)
    return a

def sample_single_example(a):
    input g: category
    input x
    y ~ Normal(a[g] + {term} + (g == "control"), 1)
    return g, x, y
"""


def test_a_task_for_a_program_resamples_the_inputs_it_is_shown():
    program = compile_program(GROUPED.format(term="x"))
    like = max((sample_task_for(program, seed).observed for seed in range(5)), key=len)
    assert "control" in like.inputs["g"]
    task = sample_task_for(program, 0, like)
    assert set(task.queries.inputs["x"]) <= set(like.inputs["x"])
    assert set(task.observed.inputs["g"]) <= set(like.inputs["g"])


def test_tasks_for_a_program_hold_every_label_that_it_tests_for():
    regions = [f"region {index}" for index in range(10)]
    term = " + ".join([*(f'(g == "{region}")' for region in regions), '(x == "yes")'])
    program = compile_program(GROUPED.format(term=term).replace("input x", "input x: category"))
    drawn = [sample_task_for(program, seed).observed.inputs for seed in range(20)]
    assert set(np.concatenate([inputs["g"] for inputs in drawn])) > {*regions, "control"}
    assert set(np.concatenate([inputs["x"] for inputs in drawn])) > {"yes"}


def test_a_program_that_cannot_simulate_sane_data_is_refused():
    program = compile_program(GROUPED.format(term="x"))
    like = max((sample_task_for(program, seed).observed for seed in range(5)), key=len)
    with pytest.raises(DataError, match="narrow its priors"):
        sample_task_for(compile_program(GROUPED.format(term="exp(1000 + x)")), 0, like)
