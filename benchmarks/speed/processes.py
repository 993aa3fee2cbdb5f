"""Times whole commands, and keeps each contender in a fresh process of its own."""

import math
import pickle
import resource
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.speed import stopwatch
from benchmarks.speed.common import uses_cpu_time
from ppl_pfn.cli.console import UNRELIABLE


@dataclass(frozen=True)
class Finished:
    seconds: float  # infinite if it gave no results
    megabytes: float
    remark: str = ""


def run_command(*arguments: object, timeout: int = 20) -> Finished:
    """`ppl-pfn` as a whole process. A limit in seconds keeps one slow command from holding up the rest."""
    command = [str(Path(sysconfig.get_path("scripts")) / "ppl-pfn"), *map(str, arguments)]
    timeout *= 10 if uses_cpu_time() else 1  # the machine may be busy
    launcher = [sys.executable, "-I", "-S", stopwatch.__file__, str(timeout)]
    done = subprocess.run([*launcher, *command], capture_output=True, text=True, check=True)
    seconds, cpu_seconds, megabytes, code = map(float, done.stdout.split())
    if code in (0, UNRELIABLE):
        return Finished(cpu_seconds if uses_cpu_time() else seconds, megabytes, "check failed" if code else "")
    if seconds >= timeout:
        return Finished(math.inf, megabytes, f"stopped at {timeout} s")
    print(*command, "failed:", done.stderr, file=sys.stderr)
    return Finished(math.inf, megabytes, f"exit code {code:.0f}")


class Worker:
    """The `Runner` of a module of this package. Its process starts at the first call, and sleeps between calls."""

    def __init__(self, module: str, argument: object, interpreter: str = sys.executable) -> None:
        self._command = [interpreter, "-m", f"{__package__}.worker", module, str(argument)]
        self._process: subprocess.Popen[bytes] | None = None
        self.usage: resource.struct_rusage | None = None  # of the process, at the end of the last call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.communicate()

    def call(self, method: str, *arguments: object) -> Any:
        self._process = self._process or subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
        )
        assert self._process.stdin and self._process.stdout
        pickle.dump((method, arguments), self._process.stdin)
        self._process.stdin.flush()
        result, self.usage = pickle.load(self._process.stdout)
        return result
