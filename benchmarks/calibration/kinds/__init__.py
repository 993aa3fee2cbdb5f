"""The kinds of program. Each is a function that draws a structure, priors and data from a random generator."""

import math
import zlib
from collections.abc import Iterable

import numpy as np

from benchmarks.calibration.case import Case
from benchmarks.calibration.kinds import approximations, hierarchies, limits, modes, regressions, summaries

KINDS = {  # with the number of programs in a run
    "linear": (regressions.make_linear_case, 30),
    "glm": (regressions.make_glm_case, 58),
    "nonlinear": (regressions.make_nonlinear_case, 16),
    "hierarchical": (hierarchies.make_gaussian_case, 20),
    "multilevel_glm": (hierarchies.make_multilevel_glm_case, 4),
    "weak_groups": (hierarchies.make_weak_groups_case, 14),
    "prior_conflict": (modes.make_prior_conflict_case, 14),
    "plateau": (modes.make_plateau_case, 12),
    "narrow_peak": (modes.make_narrow_peak_case, 12),
    "period": (modes.make_period_case, 12),
    "change_point": (modes.make_change_point_case, 8),
    "mixture": (modes.make_mixture_case, 12),
    "distant_modes": (modes.make_distant_modes_case, 10),
    "sparse_dirichlet": (limits.make_sparse_dirichlet_case, 10),
    "count_limit": (limits.make_count_limit_case, 12),
    "rounded_probability": (limits.make_rounded_probability_case, 10),
    "vague_scale": (limits.make_vague_scale_case, 10),
    "gp": (approximations.make_process_case, 14),
    "hidden_draws": (approximations.make_hidden_draws_case, 18),
    "simulator": (approximations.make_simulator_case, 18),
    "comb": (approximations.make_comb_case, 10),
    "left_out": (summaries.make_left_out_case, 14),
    "indicator": (summaries.make_indicator_case, 12),
    "infinite_moments": (summaries.make_infinite_moments_case, 10),
}


def list_case_names(kinds: Iterable[str], seed: int, fraction: float) -> list[str]:
    return [f"{kind}-{seed}-{index}" for kind in kinds for index in range(math.ceil(fraction * KINDS[kind][1]))]


def make_case(name: str) -> Case:
    kind, seed, index = name.split("-")
    with np.errstate(all="ignore"):
        return KINDS[kind][0](np.random.default_rng([zlib.crc32(kind.encode()), int(seed), int(index)]))
