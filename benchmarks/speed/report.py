"""Markdown tables, and the goals that the figures are held to."""

import math
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from ppl_pfn.utils.parallel import count_cores

Format = Callable[[float], str]


def format_number(value: float) -> str:
    return "none" if math.isnan(value) else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def format_duration(seconds: float) -> str:
    if math.isinf(seconds):
        return "no result"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def format_memory(megabytes: float) -> str:
    return f"{megabytes:,.0f} MB"


def format_ratio(ratio: float) -> str:
    return f"{format_number(ratio)}x"


def format_nats(kl: float) -> str:
    return f"{kl:.1e}"


@dataclass(frozen=True)
class Goal:
    work: str
    measured: float
    show: Format
    least: float = -math.inf
    most: float = math.inf

    def row(self) -> list[str]:
        bound = f"at most {self.show(self.most)}" if math.isinf(self.least) else f"at least {self.show(self.least)}"
        return [self.work, self.show(self.measured), bound, "yes" if self.least <= self.measured <= self.most else "no"]


@dataclass(frozen=True)
class Column[Result]:
    """Of a table with one row for each model. Without a format it holds text, and has no median."""

    title: str
    value: Callable[[Result], float | str]
    show: Format | None = None

    def median(self, results: Mapping[str, Result]) -> float:
        return median(float(self.value(result)) for result in results.values())

    def cells(self, results: Mapping[str, Result]) -> list[str]:
        values = [self.value(result) for result in results.values()]
        if self.show is None:
            return [*map(str, values), ""]
        return [*(self.show(float(value)) for value in values), f"**{self.show(self.median(results))}**"]

    def goal(self, work: str, results: Mapping[str, Result], **bounds: float) -> Goal:
        return Goal(f"{work} (median of {len(results)})", self.median(results), self.show or format_number, **bounds)

    def get_worst_goal(self, results: Mapping[str, Result], least: float) -> Goal:
        value, model = min((float(self.value(result)), model) for model, result in results.items())
        return Goal(f"the same, on the worst model ({model})", value, self.show or format_number, least)


def print_table(title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    print(f"## {title}", *filter(None, [note]), "\n".join(lines), sep="\n\n", end="\n\n", flush=True)


def print_by_model[Result](
    title: str, note: str, columns: Sequence[Column[Result]], results: Mapping[str, Result]
) -> None:
    rows = zip([*results, "**median**"], *(column.cells(results) for column in columns), strict=True)
    print_table(title, note, ["model", *(column.title for column in columns)], rows)


def describe_machine() -> str:
    cpus = Path("/proc/cpuinfo")
    lines = cpus.read_text().splitlines() if cpus.exists() else []
    cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    return (
        f"{cpu}, {count_cores()} cores, {gigabytes:.0f} GB, {platform.system()}; load {os.getloadavg()[0]:.1f} at the "
        f"start. Python {platform.python_version()}"
    )


def describe_environment(packages: Iterable[str]) -> str:
    return ", ".join([describe_machine(), *(f"{name} {version(name)}" for name in packages)]) + "."
