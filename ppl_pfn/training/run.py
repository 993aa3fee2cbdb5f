"""A whole training run, from a config and a seed to a file of weights."""

import json
import math
import tomllib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ppl_pfn.errors import OptionError, WeightsError
from ppl_pfn.network.initialization import initialize_weights
from ppl_pfn.network.transformer import Architecture
from ppl_pfn.network.weights_file import TRACE_VERSION, decode_weights_file, encode_weights_file
from ppl_pfn.training.loop import train_network
from ppl_pfn.training.trainer import Optimisation, join_processes
from ppl_pfn.utils.atomic import write_atomically
from ppl_pfn.utils.text import read_bytes, read_text

CONFIG_DIRECTORY = Path(__file__).parent / "configs"


@dataclass(frozen=True)
class Config:
    architecture: Architecture = field(default_factory=Architecture)
    optimisation: Optimisation = field(default_factory=Optimisation)


def read_config(name: str | Path) -> Config:
    """From a TOML file, or the name of one that ships."""
    packaged_path = CONFIG_DIRECTORY / f"{name}.toml"
    try:
        settings = tomllib.loads(read_text(packaged_path if packaged_path.exists() else name, OptionError))
        sections = {"architecture": Architecture, "optimisation": Optimisation}
        return Config(**{key: sections[key](**value) for key, value in settings.items()})
    except (tomllib.TOMLDecodeError, TypeError, KeyError) as cause:
        raise OptionError(f"{name} is not a valid training config: {cause}") from None


def run_training(
    config: Config,
    seed: int,
    directory: Path,
    minutes: float = math.inf,
    workers: int | None = None,
    scheduler: str | None = None,
    initial_path: Path | None = None,
) -> Path | None:
    """Resumes from what `directory` holds. Returns the weights' path, or None where `minutes` ran out first."""
    if initial_path:
        initial = decode_weights_file(read_bytes(initial_path, WeightsError), str(initial_path))
        config = replace(config, architecture=initial.architecture)
    else:
        initial = initialize_weights(config.architecture, seed)
    rank, card = join_processes()[0], {"config": asdict(config), "seed": seed, "initial": initial.card}
    if rank == 0:
        _claim_directory(directory, json.dumps(card | {"trace_version": TRACE_VERSION}, indent=1))
    weights, progress = train_network(
        replace(initial, card=card),
        config.optimisation,
        seed,
        workers=workers,
        scheduler=scheduler,
        directory=directory,
        timeout=60 * minutes,
    )
    if progress.seconds < 60 * config.optimisation.minutes:
        return None
    if rank == 0:
        write_atomically(directory / "weights.safetensors", encode_weights_file(weights))
    return directory / "weights.safetensors"


def _claim_directory(directory: Path, settings: str) -> None:
    """A directory serves one run: another config would silently resume from its checkpoint."""
    directory.mkdir(parents=True, exist_ok=True)
    record = directory / "run.json"
    if record.exists() and record.read_text() != settings:
        raise OptionError(f"{directory} holds a run with another config, seed or trace version. Choose another one.")
    write_atomically(record, settings.encode())
