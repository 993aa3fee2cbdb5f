"""A program while it is being written, and the random choices that write it."""

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.training.generator.columns import Column
from ppl_pfn.training.generator.expression import PILOT_SIZE, Expr, join_versions
from ppl_pfn.training.generator.held_out import HELD_OUT

HELD_OUT_BOOST = 5.0
TOP, PRIOR, INPUTS, ROW = SECTIONS = ("top", "prior", "inputs", "row")


def find_identifiers(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


@dataclass(frozen=True)
class Input:
    value: Expr
    marginal: str  # a key of `MARGINALS`, or the one that is most like it


class Script:
    def __init__(self, rng: np.random.Generator, *, held_out: bool, misspecified: bool) -> None:
        self.rng = rng
        self.random = random.Random(int(rng.integers(2**63)))  # much faster than NumPy for one number
        self.held_out = held_out
        self.misspecified = misspecified

        # The style of the whole program.
        self.width = 1.0  # how many times wider the priors are than the typical range
        self.misspecification = ""  # how the sibling differs, apart from its priors
        self.raw_units = False
        self.models_inputs = False
        self.has_inputs = True
        self.collinearity = 0.0

        self.is_restricted = False  # whether what is being written feeds a function that large values would break
        self.linked = False  # whether the predictor is a logit or a logarithm, and so has no units
        self.nesting = 0
        self.required_terms: list[Callable[[Script, float], Expr]] = []  # terms that the next predictor must hold
        self.uncentred = 0.0  # how far raw inputs move the intercept
        self.tags: set[str] = set()

        self.columns: list[Column] = []
        self.numbers: list[Input] = []
        self.categories: list[str] = []
        self.effects: Counter[str] = Counter()  # latents for each level of a category
        self.latent_names: list[str] = []
        self.input_names: list[str] = []

        self._lines: dict[str, list[str]] = {section: [] for section in SECTIONS}
        self._indent = dict.fromkeys(SECTIONS, 1) | {TOP: 0}
        self._stems: Counter[str] = Counter()
        self._is_sibling_only = False

    @property
    def cautious(self) -> bool:
        """Whether the stated priors must not be vague. Where a sibling simulates the data, they need not be."""
        return self.is_restricted and not self.misspecified

    def pick(self, **weights: float) -> str:
        """One of the keywords. Those that are held out are never picked, or else more often."""
        boost = HELD_OUT_BOOST if self.held_out else 0.0
        odds = [weight * boost if name in HELD_OUT else weight for name, weight in weights.items()]
        return self.random.choices(list(weights), odds)[0]

    def choose[Production: Callable[..., Any]](self, productions: Mapping[Production, float]) -> Production:
        """Choosing the production `write_x` adds the tag `x` to the program."""
        named = {production.__name__.removeprefix("write_"): production for production in productions}
        name = self.pick(**dict(zip(named, productions.values(), strict=True)))
        self.tags.add(name)
        return named[name]

    def sample_bool(self, probability: float, tag: str = "") -> bool:
        if not tag:
            return self.random.random() < probability
        happens = self.pick(**{tag: probability, "otherwise": 1 - probability}) == tag
        if happens:
            self.tags.add(tag)
        return happens

    def sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def sample_sign(self) -> int:
        return self.random.choice((-1, 1))

    def sample_noise(self) -> Array:
        return self.rng.standard_normal(PILOT_SIZE)

    def make_name(self, stem: str) -> str:
        self._stems[stem] += 1
        return stem if self._stems[stem] == 1 else f"{stem}_{self._stems[stem]}"

    def write(self, section: str, line: str) -> None:
        self._lines[section].append(self._mark_version("    " * self._indent[section] + line))

    def draw(self, section: str, stem: str, distribution: str, values: Array, axes: str = "") -> Expr:
        name = self._define(section, stem)
        self.write(section, f"{name}[{axes}] ~ {distribution}" if axes else f"{name} ~ {distribution}")
        return Expr(name, values)

    def let(self, section: str, stem: str, value: Expr) -> Expr:
        name = self._define(section, stem)
        self.write(section, f"{name} = {value}")
        return Expr(name, value.values)

    def write_size(self, value: int) -> str:
        """An integer, sometimes declared as a constant."""
        if not self.sample_bool(0.3, "const"):
            return str(value)
        name = self.make_name("K")
        self.write(TOP, f"const {name} = {value}")
        return name

    def return_input(self, name: str) -> None:
        self.input_names.append(self._mark_version(name))

    @contextmanager
    def block(self, section: str, header: str) -> Iterator[None]:
        self.write(section, f"{header}:")
        self._indent[section] += 1
        yield
        self._indent[section] -= 1

    @contextmanager
    def restrict_priors(self, active: bool = True) -> Iterator[None]:
        """For what passes through a link or a curve, where a very vague prior would simulate extreme values."""
        before = self.is_restricted
        self.is_restricted |= active
        yield
        self.is_restricted = before

    @contextmanager
    def narrow_priors(self) -> Iterator[None]:
        """For latents that people give informed priors, whatever they do elsewhere."""
        before, self.width = self.width, min(self.width, 1.0)
        with self.restrict_priors():
            yield
        self.width = before

    @contextmanager
    def nest(self) -> Iterator[None]:
        self.nesting += 1
        with self.restrict_priors():
            yield
        self.nesting -= 1

    @contextmanager
    def write_to_sibling(self) -> Iterator[None]:
        """What is written inside belongs to the sibling alone."""
        before = set(self.tags), list(self.numbers), list(self.categories), self.uncentred
        self._is_sibling_only = True
        yield
        self._is_sibling_only = False
        self.tags, self.numbers, self.categories, self.uncentred = before

    def render(self, version: Callable[[str], str]) -> str:
        """`version` is `stated` or `actual`. The target is `y`."""

        def select_lines(texts: list[str]) -> list[str]:
            return list(filter(None, version("\n".join(texts)).split("\n")))

        top, prior, inputs, row = (select_lines(self._lines[section]) for section in SECTIONS)
        latents, used = select_lines(self.latent_names), find_identifiers(" ".join(inputs + row))
        lines = [
            *top,
            "def latent_prior():",
            *prior,
            f"    return {', '.join(latents)}",
            "",
            f"def sample_single_example({', '.join(name for name in latents if name in used)}):",
            *inputs,
            *row,
            f"    return {', '.join([*select_lines(self.input_names), 'y'])}",
        ]
        return "\n".join(lines) + "\n"

    def _define(self, section: str, stem: str) -> str:
        name = self.make_name(stem)
        if section == PRIOR:
            self.latent_names.append(self._mark_version(name))
        return name

    def _mark_version(self, text: str) -> str:
        return join_versions("", text) if self._is_sibling_only else text
