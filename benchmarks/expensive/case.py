"""A model written twice, as a program and for NumPyro, with simulated data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ppl_pfn.numerics.arrays import Array


@dataclass(frozen=True)
class Case:
    prior: str  # the statements of `latent_prior`, one a line
    row: str  # those of `sample_single_example`, of which the first declares the inputs; the target is `y`
    data: dict[str, Array]
    # Called with the modules `jax.numpy` and `numpyro.distributions`, and a function that samples one site. It returns
    # the distribution of all the targets, and the latents to compare, by their names in the program.
    define_model: Callable[[Any, Any, Callable[..., Any]], tuple[Any, dict[str, Any]]]

    @property
    def program(self) -> str:
        prior, row = ([line.strip() for line in text.strip().splitlines()] for text in (self.prior, self.row))
        latents = ", ".join(line.split()[0].split("[")[0] for line in prior)
        bodies = ["".join(f"    {line}\n" for line in lines) for lines in (prior, row)]
        return (
            f"def latent_prior():\n{bodies[0]}    return {latents}\n"
            f"def sample_single_example({latents}):\n{bodies[1]}    return {', '.join(self.data)}\n"
        )
