"""Under default settings, a command runs, writes and leaves behind only what it was asked to."""

import os
import select
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

PREDICT = ("predict", "line.ppl", "data.csv")
IN_WORKERS = (*PREDICT, "--by", "x", "--workers", "2")
OUTPUT_LAYERS = Path(__file__).parents[1] / "compatibility" / "0.1.0" / "tuned.onnx"  # it needs ONNX Runtime
TIMEOUT = 120  # seconds


def install_hook(source):
    """Returns an environment in which every Python process first runs `source`."""
    Path("hook").mkdir()
    Path("hook/sitecustomize.py").write_text(source)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(Path("hook").resolve()), *sys.path])}


def test_telemetry_is_disabled_in_every_process_and_home_stays_empty(spawn, tmp_path):
    # The hook stops a process before the import if telemetry is on, so that a failure of this test sends nothing.
    environment = install_hook("""
import os, sys
def check_import(event, args):
    if event == "import" and args[0] == "onnxruntime":
        if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            os._exit(99)
        open(f"{os.getpid()}.imported", "w").close()
sys.addaudithook(check_import)
""")
    (home := tmp_path / "home").mkdir()
    environment = {name: value for name, value in environment.items() if not name.startswith(("ORT_", "XDG_"))}
    process = spawn(*IN_WORKERS, "--weights", str(OUTPUT_LAYERS), env=environment | {"HOME": str(home)})
    process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0
    assert len(list(tmp_path.glob("*.imported"))) == 2
    assert not list(home.iterdir())


@pytest.mark.parametrize(
    "launcher",
    [[str(Path(sysconfig.get_path("scripts"), "ppl-pfn"))], [sys.executable, "-m", "ppl_pfn"]],
    ids=["script", "module"],
)
def test_nothing_is_imported_from_the_working_directory(write, launcher):
    libraries = ("numpy", "loky", "multiprocessing", "threading", "pickle", "signal", "json", "argparse", "random")
    for name in (*libraries, "typing", "functools", "collections"):
        write(f"{name}.py", f"open('{name}.imported', 'w').close()")
    result = subprocess.run([*launcher, *IN_WORKERS], capture_output=True, text=True, timeout=TIMEOUT)
    assert not list(Path().glob("*.imported"))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_a_killed_parent_and_release_its_pipes(signal_number):
    script = """
import os, time
from ppl_pfn.utils.parallel import map_in_parallel
def block(_, parent=os.getpid()):
    if os.getpid() != parent:
        os.write(1, b"started")
    time.sleep(90)
list(map_in_parallel(block, range(4), workers=2))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        is_started = select.select([process.stdout], [], [], TIMEOUT)[0]
        process.send_signal(signal_number)
        assert is_started
        assert process.communicate(timeout=30) == (b"started", b"")  # returns once no process holds the pipes


def test_fit_by_with_workers_runs_inside_a_multiprocessing_pool(write):
    source = """
import multiprocessing, ppl_pfn
def count_groups(workers):
    return len(ppl_pfn.load("line.ppl").fit_by("data.csv", "x", workers=workers).predict().diagnostics)
if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(count_groups, [2]))
"""
    assert subprocess.check_output([sys.executable, write("script.py", source)], timeout=TIMEOUT) == b"5\n"


@pytest.mark.parametrize("template", ["/dev/fd/{}", "link"])
def test_output_to_a_descriptor_appends(cli, write, template):
    with Path(write("log", "earlier\n")).open("a") as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        assert cli(*PREDICT, "-o", template.format(log.fileno())).code == 0
        log.write("later\n")
    assert Path("log").read_text() == f"earlier\n{cli(*PREDICT, '--format', 'csv').out}later\n"


def test_output_to_dev_stdout_keeps_the_log(spawn, write):
    with Path(write("log", "earlier\n")).open("a") as log:
        assert spawn(*PREDICT, "-o", "/dev/stdout", stdout=log, stderr=log).wait(TIMEOUT) == 0
    text = Path("log").read_text()
    assert text.startswith("earlier\n")
    assert "x,y,mean" in text
    assert "Check passed" in text


def test_constant_set_twice_is_refused_unless_equal(cli):
    outcome = cli(*PREDICT, "--set", "NOISE=1", "--set", " NOISE =10")
    assert (outcome.code, outcome.out) == (2, "")
    assert "NOISE is set twice, to 1 and to 10" in outcome.err
    assert cli(*PREDICT, "--set", "NOISE=1", "--set", "NOISE=1.0") == cli(*PREDICT, "--set", "NOISE=1")


@pytest.mark.parametrize(
    ("option", "first", "second"),
    [
        ("--query", "query.csv", "data.csv"),
        ("--by", "x", "site"),
        ("--quantiles", "0.1", "0.9"),
        ("--output", "a.csv", "b.csv"),
        ("--plot", "a.png", "b.png"),
    ],
)
def test_option_given_twice_is_refused(cli, option, first, second):
    outcome = cli(*PREDICT, option, first, option, second)
    assert (outcome.code, outcome.out) == (2, "")
    assert f"{option}: given twice" in outcome.err
