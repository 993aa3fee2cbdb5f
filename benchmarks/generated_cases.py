"""Generated programs with data, each with a reference predictive from the samplers."""

import pickle
from dataclasses import dataclass
from pathlib import Path

from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.program import Program
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.training.evaluation import Reference, build_reference
from ppl_pfn.training.tasks import sample_task

QUERY_COUNT, MAX_ROWS = 12, 400
MAX_COST = 20_000  # array elements for one draw; the references of costlier programs can take minutes


@dataclass(frozen=True)
class Case:
    seed: int
    program: Program
    reference: Reference


def load_cases(directory: Path, seeds: range, held_out: bool, effort: int) -> list[Case]:
    """Cached in `directory`. A third have data that their program did not make. Unreliable references are dropped."""
    directory.mkdir(parents=True, exist_ok=True)
    cases = []
    for seed in seeds:
        path = directory / f"{'held-out' if held_out else 'generated'}-{seed}.pickle"
        if not path.exists():
            task = sample_task(
                seed, held_out=held_out, misspecified=seed % 3 == 0, queries=QUERY_COUNT, max_rows=MAX_ROWS
            )
            is_cheap = Posterior(derive_likelihood(task.program), task.observed, Resolution()).cost <= MAX_COST
            is_used = is_cheap and not task.program.is_series  # the samplers answer a series at effort 0
            reference = build_reference(task.program, task.observed, task.queries, effort) if is_used else None
            path.write_bytes(pickle.dumps(reference and {"source": task.program.source.text, **vars(reference)}))
        if fields := pickle.loads(path.read_bytes()):
            reference = Reference(fields["observed"], fields["queries"], fields["edges"], fields["cdf"])
            cases.append(Case(seed, compile_program(fields["source"]), reference))
    return cases
