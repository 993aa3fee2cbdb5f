"""The op `recurrence` on JAX arrays: a scan over the rows, which shares no solver with the samplers."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ppl_pfn.density.recursion import Stage
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.timeline import Timeline
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.nuts.calculus import Tensor


def scan_recurrence(evaluator: Evaluator, node: Node, timeline: Timeline, parameters: Sequence[Tensor]) -> Tensor:
    def solve(stage: Stage, values: Values) -> dict[Node, Tensor]:
        by_row = [item for item in stage.frontier if values[item].shape[-1] > 1]
        slots = [_assign_slots(timeline.sources[leaf.attr]) for leaf in stage.feedback]

        def step(buffers: list[Tensor], inputs: tuple[list[Tensor], list[Tensor]]) -> tuple[list[Tensor], list[Tensor]]:
            row = values | {item: value[..., None] for item, value in zip(by_row, inputs[0], strict=True)}
            reads = list(zip(stage.feedback, buffers, inputs[1], strict=True))
            row = evaluator.run(stage.inner, row | {leaf: buffer[slot] for leaf, buffer, slot in reads})
            written = [buffer.at[slot].set(row[timeline.recursion.sources[leaf]]) for leaf, buffer, slot in reads]
            return written, [row[value][..., 0] for value in stage.values]

        buffers = [
            jnp.ones((slot.max() + 1, *leaf.shape, 1, 1, 1)) for leaf, slot in zip(stage.feedback, slots, strict=True)
        ]
        _, results = jax.lax.scan(step, buffers, ([jnp.moveaxis(values[item], -1, 0) for item in by_row], slots))
        return {value: jnp.moveaxis(result, 0, -1) for value, result in zip(stage.values, results, strict=True)}

    return timeline.stack_outputs(node, timeline.run_stages(evaluator, parameters, solve), jnp)


def _assign_slots(sources: Array) -> Array:
    """(row,): a row shares its slot with the row that it reads, so it finds that row's value and overwrites it."""
    slots = np.cumsum(sources < 0) - 1
    for row in np.flatnonzero(sources >= 0):
        slots[row] = slots[sources[row]]
    return slots
