"""A whole random program: its style, its kind, and then the productions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.training.generator import cutoffs, series, states, structures, targets, terms
from ppl_pfn.training.generator.columns import Category, Column
from ppl_pfn.training.generator.expression import select_actual, select_stated
from ppl_pfn.training.generator.held_out import HELD_OUT
from ppl_pfn.training.generator.priors import VAGUE_WIDTH
from ppl_pfn.training.generator.script import Script, find_identifiers

MAX_GROUP_EFFECTS = 180
KINDS = {
    "plain": 47,
    "nonlinear": 24,
    "mixture": 9,
    "discrete_latents": 5.5,
    "gp": 5,
    "network": 4.5,
    "simulator": 4,
    "hidden_continuous": 3,
    "censored": 3.2,
    "series": 3,
}
_TERMS: dict[str, dict[terms.Term, float]] = {
    "nonlinear": {
        terms.write_curve: 12,
        terms.write_basis_expansion: 1,
        structures.write_regimes: 1,
        terms.write_spline: 0.6,
    },
    "discrete_latents": {
        structures.write_change_point: 3,
        structures.write_spike_and_slab: 3,
        structures.write_model_choice: 2,
    },
    "gp": {structures.write_gaussian_process: 1},
    "network": {structures.write_neural_network: 1},
}
_TARGET_PRODUCTIONS: dict[str, dict[Callable[[Script], None], float]] = {
    "plain": {
        targets.write_direct: 92,
        cutoffs.write_truncation: 1.5,
        targets.write_transformed_target: 1.5,
        targets.write_noise_form: 3.5,
        targets.write_generative_classifier: 1.5,
        targets.write_class_counts: 0.5,
    },
    "mixture": {
        targets.write_components: 3,
        targets.write_indexed_components: 5,
        targets.write_contamination: 2,
        targets.write_zero_inflation: 3,
    },
    "hidden_continuous": {targets.write_row_effect: 3, targets.write_errors_in_inputs: 1},
    "censored": {cutoffs.write_censoring: 4, cutoffs.write_survival: 5},
    "simulator": {targets.write_simulator: 1},
    "series": {
        series.write_autoregression: 5,
        series.write_lagged_target: 4,
        series.write_garch: 2,
        series.write_adstock: 2,
        series.write_exponential_smoothing: 1,
        states.write_hidden_markov_model: 2,
        states.write_structural_series: 3,
        states.write_stochastic_volatility: 1,
    },
}
_NO_INPUTS = {
    "plain": 0.06,
    "mixture": 0.25,
    "simulator": 0.3,
    "censored": 0.15,
    "hidden_continuous": 0.1,
    "series": 0.4,
}


@dataclass(frozen=True)
class RandomProgram:
    source: str
    columns: tuple[Column, ...]  # the inputs to draw: all that the program or its sibling does not model, and others
    tags: frozenset[str]  # one key of `KINDS`, the productions that were used, and what is held out
    sibling: str | None  # if misspecified, the program that simulates the data: typical priors, perhaps a new term


def sample_program(rng: np.random.Generator, held_out: bool = False, *, misspecified: bool = False) -> RandomProgram:
    """With `held_out` the program has something from `HELD_OUT`; without, it has nothing from there."""
    while True:
        script = Script(rng, held_out=held_out, misspecified=misspecified)
        _choose_style(script)
        with np.errstate(all="ignore"):
            _compose(script)
        source = script.render(select_stated)
        tags = frozenset(script.tags | (find_identifiers(source) & HELD_OUT))
        if script.latent_names and bool(tags & HELD_OUT) == held_out:
            columns = tuple(_limit_levels(column, script) for column in script.columns)
            return RandomProgram(source, columns, tags, script.render(select_actual) if misspecified else None)


def _choose_style(script: Script) -> None:
    if script.misspecified:
        width = script.pick(tight=0.7, sane=3, wide=2.5, vague=4)
        script.misspecification = script.pick(
            sane_priors=3 if width in ("wide", "vague") else 0,
            omitted_term=2,
            changed_term=1,
            other_noise=1.5,
            outliers=1.5,
            rounded=1,
            far_latents=3 if width in ("tight", "sane") else 0,
        )
        script.tags.add("misspecified")
    else:
        width = script.pick(tight=0.8, sane=6, wide=2, vague=1.2)
    widths = {"tight": (0.15, 0.7), "sane": (1.0, 1.5), "wide": (1.5, VAGUE_WIDTH), "vague": (VAGUE_WIDTH, 1000.0)}
    script.width = script.sample_log_uniform(*widths[width])
    script.tags.add(f"{width}_prior")
    script.raw_units = script.sample_bool(0.45, "raw_units")
    script.models_inputs = script.sample_bool(0.15)
    if script.sample_bool(0.1, "collinear"):
        script.collinearity = 1.0 if script.sample_bool(0.15) else 1 - script.sample_log_uniform(0.001, 0.05)
    elif script.sample_bool(0.4):
        script.collinearity = script.random.uniform(0.2, 0.85)


def _compose(script: Script) -> None:
    kind = script.pick(**KINDS)
    script.tags.add(kind)
    # A row's hidden noise would be a state.
    if kind == "series" and script.misspecification in ("other_noise", "outliers"):
        script.misspecification = "omitted_term"
    script.has_inputs = not script.sample_bool(_NO_INPUTS.get(kind, 0.0))
    if kind in _TERMS:
        count = 2 if kind != "network" and script.sample_bool(0.2 if kind == "nonlinear" else 0.08) else 1
        script.required_terms = [script.choose(_TERMS[kind]) for _ in range(count)]
    elif kind != "plain" and script.has_inputs and script.sample_bool(0.15, "curve"):
        script.required_terms = [terms.write_curve]
    script.choose(_TARGET_PRODUCTIONS.get(kind, {targets.write_direct: 96, targets.write_noise_form: 4}))(script)
    # The others are tagged where they take effect.
    if script.misspecification in ("sane_priors", "rounded", "far_latents"):
        script.tags.add(script.misspecification)
    if not select_stated("".join(script.input_names)):
        script.tags.add("no_inputs")


def _limit_levels(column: Column, script: Script) -> Column:
    if not isinstance(column, Category):
        return column
    return replace(column, levels=min(column.levels, MAX_GROUP_EFFECTS // max(script.effects.total(), 1)))
