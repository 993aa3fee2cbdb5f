"""Censors simulated targets, for programs whose rows say whether they were."""

from dataclasses import replace

import numpy as np

from ppl_pfn.interpreter.censoring import find_censored_rows
from ppl_pfn.interpreter.simulation import Simulation


def apply_censoring(simulation: Simulation, observed: int, rng: np.random.Generator) -> Simulation:
    """The limits come from the first two rows, which are seen in full, so they say nothing more of the latents."""
    rows, program = simulation.rows, simulation.layout.likelihood.program
    if not program.censoring:
        return simulation
    marked = find_censored_rows(simulation.layout, rows)
    if marked.all() or not program.fit_only_inputs or len(rows) < 2:
        return simulation
    sign, (low, high) = 1 if program.censoring.right else -1, np.sort(rows.target[:2])
    with np.errstate(all="ignore"):
        limits = (low if sign > 0 else high) + sign * (high - low) * rng.exponential(rng.uniform(0.3, 2), len(rows))
    limits = np.floor(limits) if program.target.support.integer else limits
    cut = (sign * rows.target > sign * limits) & marked.any()
    cut[:2] = cut[observed:] = False
    # Each row takes its marks from a row that had the status which it needs.
    donors = np.where(cut, marked.argmax(), marked.argmin())
    marks = {name: rows.inputs[name][..., donors] for name in program.fit_only_inputs}
    rows = replace(rows, inputs={**rows.inputs, **marks}, target=np.where(cut, limits, rows.target))
    return replace(simulation, rows=rows)
