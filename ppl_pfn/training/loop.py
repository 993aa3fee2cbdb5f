"""The training loop of `train` and `finetune`. Worker processes stream fresh records while it runs."""

import contextlib
import io
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from ppl_pfn.errors import DataError
from ppl_pfn.network.weights_file import Weights, encode_weights_file
from ppl_pfn.training.jobs import FixedProgram, Job
from ppl_pfn.training.stream import open_stream
from ppl_pfn.training.trainer import Optimisation, Trainer, join_processes
from ppl_pfn.utils.atomic import write_atomically
from ppl_pfn.utils.parallel import count_cores
from ppl_pfn.utils.progress import track_progress as show_progress

CHECKPOINT_SECONDS, REFRESH_SECONDS, JOB_SECONDS = 30.0, 8.0, 2.0
FIRST_RECORD_TIMEOUT = 120.0
MIN_RECORD_COUNT, MIN_REPEAT_COUNT = 200, 5
CHECKPOINT_NAME, LATEST_WEIGHTS_NAME = "checkpoint.pt", "latest.safetensors"
DECAY_FRACTION = 0.7  # of the run, over which the rate falls linearly to 0


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0
    tasks: int = 0  # that the batches held, with repeats
    records: int = 0


def train_network(
    initial: Weights,
    plan: Optimisation,
    seed: int,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    program: FixedProgram | None = None,
    directory: Path | None = None,
    timeout: float = math.inf,
) -> tuple[Weights, Progress]:
    """Trains until the schedule ends, or for `timeout` seconds. It resumes from the checkpoint in `directory`."""
    rank, process_count, device = join_processes()
    trainer, progress = Trainer(initial, plan, device), Progress()
    if directory and (directory / CHECKPOINT_NAME).exists():
        saved = torch.load(directory / CHECKPOINT_NAME, map_location=device, weights_only=True)
        for name, value in trainer.optimizer.state.items():
            value.copy_(saved["state"][name])
        progress = Progress(**saved["progress"])
    first, duration = replace(progress), 60 * plan.minutes
    rng, deadline = np.random.default_rng([seed, rank, first.steps]), min(duration, progress.seconds + timeout)
    torch.manual_seed(int(rng.integers(2**63)))
    content, refreshed_at, saved_at = encode_weights_file(trainer.get_weights({})), progress.seconds, progress.seconds
    jobs = (
        Job((seed, rank, first.steps, i), min(JOB_SECONDS, duration / 20), content, program) for i in itertools.count()
    )

    def save_checkpoint() -> Weights:
        weights = trainer.get_weights(initial.card | {"training": asdict(progress)})
        if directory and rank == 0:
            torch.save({"state": trainer.optimizer.state, "progress": asdict(progress)}, packed := io.BytesIO())
            write_atomically(directory / CHECKPOINT_NAME, packed.getvalue())
            write_atomically(directory / LATEST_WEIGHTS_NAME, encode_weights_file(weights))
        return weights

    launched_at = time.monotonic()
    worker_count = workers or max(1, count_cores() // process_count - 1)
    with (
        open_stream(jobs, worker_count, scheduler) as poll_shards,
        show_progress("training", shown=rank == 0) as report_progress,
        _configure_torch(),
    ):
        while progress.seconds < deadline:
            has_records = any(lane.buffers for lane in trainer.lanes)
            if not has_records and time.monotonic() > launched_at + FIRST_RECORD_TIMEOUT:
                raise DataError(f"no simulated data set could be trained on within {FIRST_RECORD_TIMEOUT:g} s.")
            # Workers pause while the records are fresh, which leaves their cores to the steps.
            is_stale = progress.tasks - first.tasks >= MIN_REPEAT_COUNT * (
                progress.records - first.records - MIN_RECORD_COUNT
            )
            for shard in poll_shards(0 if has_records else 1) if is_stale else ():
                trainer.append_shard(shard)
                progress.records += len(shard["basis"])
            if not has_records:  # the schedule starts with the first record
                start = time.monotonic() - progress.seconds
                continue
            # A resumed run warms up again, as its buffers start empty.
            warmup = (progress.steps - first.steps + 1) / plan.warmup_steps
            progress.tasks += trainer.run_step(
                plan.rate * min(warmup, (1 - progress.seconds / duration) / DECAY_FRACTION, 1), rng
            )
            progress.steps, progress.seconds = progress.steps + 1, _reduce_max(time.monotonic() - start, device)
            if progress.seconds > refreshed_at + REFRESH_SECONDS:
                content, refreshed_at = encode_weights_file(trainer.get_weights({})), progress.seconds
                detail = f"{progress.steps} steps, {progress.records} records, {trainer.describe_losses()}"
                report_progress(progress.seconds / duration, detail)
            if progress.seconds > saved_at + CHECKPOINT_SECONDS:
                save_checkpoint()
                saved_at = progress.seconds
    return save_checkpoint(), progress


@contextlib.contextmanager
def _configure_torch() -> Iterator[None]:
    """The other cores belong to the workers, and denormal numbers are slow."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


def _reduce_max(value: float, device: torch.device) -> float:
    """The largest over the processes, so that all of them take the same steps."""
    if not distributed.is_initialized():
        return value
    distributed.all_reduce(shared := torch.tensor(value, device=device), distributed.ReduceOp.MAX)
    return float(shared)
