import csv
import io
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from ppl_pfn.cli.main import main
from ppl_pfn.utils import progress

LINE = """
const NOISE = 0.5

def latent_prior():
    intercept ~ Normal(0, 5)
    slope ~ Normal(0, 5)
    return intercept, slope

def sample_single_example(intercept, slope):
    input x
    y ~ Normal(intercept + slope * x, NOISE)
    return x, y
"""


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name):
        return np.array([float(row[name]) for row in self.rows])


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files in a working folder that starts with a straight line, its data and two queries."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).write_text(text, encoding="utf-8")
        return name

    write("line.ppl", LINE)
    write("data.csv", "x,y\n0,1.1\n1,2.9\n2,5.2\n3,6.8\n4,9.1\n")
    write("query.csv", "x\n5\n-1.5\n")
    return write


@pytest.fixture
def cli(write, capsys, monkeypatch):
    """Runs a command in this process, without the lines of progress that a busy machine would add."""
    monkeypatch.setattr(progress, "LINE_DELAY", np.inf)

    def cli(*argv):
        capsys.readouterr()
        return Outcome(main([str(item) for item in argv]), *capsys.readouterr())

    return cli


@pytest.fixture
def spawn(write):
    """Starts a command as a process of its own, which first runs the Python in `prelude`."""
    started = []

    def spawn(*argv, prelude=None, **options):
        entry = ["-c", f"{prelude}\nimport runpy; runpy.run_module('ppl_pfn', run_name='__main__')"]
        command = [sys.executable, *(entry if prelude else ["-m", "ppl_pfn"]), *argv]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        started.append(subprocess.Popen(command, **pipes | options))
        return started[-1]

    yield spawn
    for process in started:
        with process:
            process.kill()
