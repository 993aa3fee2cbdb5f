"""Random programs, composed from the grammar.

A production is a function that writes statements into a `Script` and returns an `Expr`. `programs` starts at
`targets` or `cutoffs`, which ask `likelihoods` for a distribution and `terms` for predictors. Those recurse through
`curves`, `groups` and `structures` down to `priors` and `inputs`. `columns`, `censoring` and `plausibility` write no
program: they draw, censor and judge its data.

When `Script.choose` picks the production `write_x`, the program gets the tag `x`. `HELD_OUT` and other code read tags.
"""

from ppl_pfn.training.generator.held_out import HELD_OUT
from ppl_pfn.training.generator.programs import RandomProgram, sample_program

__all__ = ["HELD_OUT", "RandomProgram", "sample_program"]
