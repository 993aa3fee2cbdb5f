"""Reports where the ODE solver's step limit, and not the program, takes the weight from a draw."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import LimitError
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.ode import solve_node
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import PARTICLE_AXIS, Array
from ppl_pfn.numerics.ode_steps import MAX_STEP_COUNT
from ppl_pfn.predictive.conditional import PredictiveEvaluator
from ppl_pfn.samplers.base import SamplingResult
from ppl_pfn.samplers.weights import resample_systematic
from ppl_pfn.targets.posterior import Posterior

PRIOR_DRAW_COUNT, POSTERIOR_DRAW_COUNT = 128, 16
MIN_REPORTED_FRACTION, MAX_ABANDONED_FRACTION = 0.02, 0.5  # of the prior's draws
MAX_POSTERIOR_STEP_COUNT = MAX_STEP_COUNT * 3 // 4  # nearer to the limit, it would truncate the posterior
_REMEDY = (
    "The solution oscillates or switches too often before the last time. "
    "Check the units of the times, and narrow the priors of the rates."
)


def _count_steps(node: Node, values: Values) -> Array:
    """(particle,): the largest step count of any row; infinite where the solver abandons one."""
    counts = solve_node(Evaluator(), node, *(values[arg] for arg in node.args)).step_counts
    return np.moveaxis(counts, PARTICLE_AXIS, 0).reshape(counts.shape[PARTICLE_AXIS], -1).max(axis=1, initial=0)


def _locate(posterior: Posterior, node: Node) -> str:
    return f"{posterior.likelihood.program.source.name}:{node.position.line}"


def check_prior_steps(posterior: Posterior) -> list[str]:
    """Notices of a prior that the step limit truncates. Raises `LimitError` if it removes most of the prior."""
    notices = []
    for node in [node for node in posterior.varying if node.op == "ode" and len(posterior.rows)]:
        positions = np.random.default_rng(0).standard_normal((PRIOR_DRAW_COUNT, posterior.dimension))
        evaluator = Evaluator(posterior.quadrature_rule.noise | posterior.layout.unpack(positions))
        values = evaluator.run(find_ancestors(node.args, posterior.fixed), posterior.fixed)
        fraction = np.isinf(_count_steps(node, values)).mean()
        location = _locate(posterior, node)
        problem = f"{location}: `solve_ode` needs over {MAX_STEP_COUNT:,} steps at {fraction:.0%} of the prior"
        if fraction > MAX_ABANDONED_FRACTION:
            raise LimitError(f"{problem}. {_REMEDY}")
        if fraction > MIN_REPORTED_FRACTION:
            notices.append(f"{problem}, and the posterior leaves that part out. {_REMEDY}")
    return notices


def verify_posterior_steps(sampling: SamplingResult, queries: Rows | None = None) -> None:
    """For the fitted rows, or else for `queries`."""
    posterior, rng = sampling.posterior, np.random.default_rng(0)
    if not posterior.likelihood.has_ode:
        return
    particles = max(sampling.particle_sets.values(), key=lambda particles: particles.ess)
    positions = particles.positions[:POSTERIOR_DRAW_COUNT]
    if particles.ess:
        positions = particles.positions[resample_systematic(particles.weights, POSTERIOR_DRAW_COUNT, rng)]
    if queries is None:
        values = posterior.evaluate(positions)[1] if len(posterior.rows) else {}
    else:
        values = PredictiveEvaluator(posterior, positions, rng).evaluate(queries).values
    limit = MAX_POSTERIOR_STEP_COUNT if queries is None else MAX_STEP_COUNT
    for node in [node for node in values if node.op == "ode"]:
        if _count_steps(node, values).max() > limit:
            subject = "the posterior" if queries is None else "these queries"
            raise LimitError(
                f"{_locate(posterior, node)}: `solve_ode` needs over {limit:,} steps for {subject}. {_REMEDY}"
            )
