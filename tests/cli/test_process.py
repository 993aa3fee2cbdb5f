"""What only a real process shows."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PREDICT = ("predict", "line.ppl", "data.csv")
OUTPUT_LAYERS = Path(__file__).parents[1] / "compatibility" / "0.1.0" / "tuned.onnx"  # it needs ONNX Runtime
HEAVY = {"torch", "jax", "numpyro", "pandas", "polars", "xarray", "arviz", "matplotlib", "sklearn", "distributed"}
TIMEOUT = 300  # seconds; only against a hang
# A job in the background inherits a handler that ignores Ctrl-C.
AS_IN_A_TERMINAL = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
CAP_MEMORY_AND_TIME = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
"""


def remove_progress(text):
    """A busy machine can make any command long enough to show it."""
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith("progress: "))


def test_predict_imports_nothing_heavy(spawn):
    process = spawn(*PREDICT, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    _, log = process.communicate(timeout=TIMEOUT)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}
    assert process.returncode == 0
    assert "numpy" in imported
    assert not imported & (HEAVY | {"loky", "argcomplete", "narwhals", "onnxruntime"})


@pytest.mark.parametrize(
    ("given", "threads"), [({}, "1"), ({"OPENBLAS_NUM_THREADS": "2"}, "2"), ({"OMP_NUM_THREADS": "2"}, "None")]
)
def test_blas_gets_one_thread_before_numpy_loads_unless_the_user_chose(given, threads):
    code = (
        "import os, sys; from ppl_pfn.cli.main import main; main(['--help']);"
        "print('numpy' in sys.modules, os.environ.get('OPENBLAS_NUM_THREADS'))"
    )
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")} | given
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.splitlines()[-1] == f"False {threads}"


def test_ctrl_c_exits_cleanly(spawn):
    os.mkfifo("slow.csv")
    process = spawn("predict", "line.ppl", "slow.csv", "--output", "out.csv", prelude=AS_IN_A_TERMINAL)
    with Path("slow.csv").open("w"):  # returns once the command is reading
        process.send_signal(signal.SIGINT)
    assert tuple(map(remove_progress, process.communicate(timeout=TIMEOUT))) == ("", "")
    assert process.returncode == 130
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    "hook",
    [
        pytest.param('if "--process-name" in sys.orig_argv: os.killpg(0, signal.SIGINT)', id="as a worker loads"),
        pytest.param(
            'if "predict" in sys.orig_argv:\n'
            "    import _posixsubprocess as module\n"
            "    def fork_exec(argv, *rest, real=module.fork_exec):\n"
            "        child = real(argv, *rest)\n"
            '        if b"--process-name" in argv: os.killpg(0, signal.SIGINT)\n'
            "        return child\n"
            "    module.fork_exec = fork_exec",
            id="before a worker has its task",
        ),
    ],
)
def test_ctrl_c_while_workers_start_exits_cleanly(spawn, write, hook):
    write("sitecustomize.py", f"import os, signal, sys\n{hook}\n")  # every process runs this as it starts
    alone = {
        "env": os.environ | {"PYTHONPATH": os.pathsep.join([str(Path.cwd()), *sys.path])},
        "start_new_session": True,
    }
    process = spawn(*PREDICT, "--by", "x", "--workers", "2", prelude=AS_IN_A_TERMINAL, **alone)
    assert tuple(map(remove_progress, process.communicate(timeout=TIMEOUT))) == ("", "")
    assert process.returncode == 130


def test_ctrl_c_while_onnx_runtime_loads_is_not_discarded(spawn):
    interrupt_extension_loading = """
import os
from importlib.machinery import ExtensionFileLoader
def exec_module(loader, module, real=ExtensionFileLoader.exec_module):
    if module.__name__.startswith("onnxruntime"):
        try:
            os.kill(os.getpid(), signal.SIGINT)
            sum(range(1000))
        except KeyboardInterrupt:  # as the extension module does
            pass
    real(loader, module)
ExtensionFileLoader.exec_module = exec_module
"""
    process = spawn(*PREDICT, "--weights", str(OUTPUT_LAYERS), prelude=AS_IN_A_TERMINAL + interrupt_extension_loading)
    assert tuple(map(remove_progress, process.communicate(timeout=TIMEOUT))) == ("", "")
    assert process.returncode == 130


def test_a_closed_pipe_is_quiet(spawn):
    process = spawn(*PREDICT)
    process.stdout.close()
    assert remove_progress(process.stderr.read()) == ""
    assert process.wait(TIMEOUT) == 141


@pytest.mark.parametrize(("format_name", "shown"), [("table", "\\u6771\\u4eac"), ("csv", "東京")])
def test_an_ascii_locale_takes_any_text(spawn, write, format_name, shown):
    write("data.csv", "city,x,y\n東京,0,1\n東京,1,2\nÅre,1,é\n")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    out, err = spawn(*PREDICT, "--by", "city", "--format", format_name, env=ascii_only).communicate(timeout=TIMEOUT)
    assert shown in out
    assert "error: city '\\xc5re'" in err


def test_tab_completes_the_options_of_a_command(spawn):
    line = "ppl-pfn predict line.ppl --engine p"
    completion_variables = {"_ARGCOMPLETE": "1", "_ARGCOMPLETE_STDOUT_FILENAME": "words", "COMP_LINE": line}
    spawn(env=os.environ | completion_variables | {"COMP_POINT": str(len(line))}).communicate(timeout=TIMEOUT)
    assert Path("words").read_text().split() == ["pfn", "particles"]


def format_program(prior, mean="0", inputs="x"):
    return (
        f"def latent_prior():\n    {prior}\n    return w\n"
        f"def sample_single_example(w):\n    input {inputs}\n    y ~ Normal({mean}, 1)\n    return x, y\n"
    )


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        pytest.param("# padding\n" * 20_000, 1, id="source size"),
        pytest.param(format_program("w ~ Normal(0, 1)", "exp(" * 5000 + "w" + ")" * 5000), 1, id="nesting"),
        pytest.param(format_program("w = 0\n    for i in range(1000000000):\n        w = w + 1"), 1, id="loop"),
        pytest.param(format_program("w[1000000000] ~ Normal(0, 1)"), 1, id="shape"),
        pytest.param(format_program("w[5000] ~ Bernoulli(0.5)", "sum(w) * x"), 1, id="dense latents"),
        pytest.param(format_program("w[x] ~ Normal(0, 1)", "w[x]", "x: category"), 100_001, id="levels"),
        pytest.param(format_program("w[900] ~ Bernoulli(0.5)", "sum(w) * x"), 60_000, id="rows times latents"),
        pytest.param(format_program("w ~ Normal(0, 1)", "w * x"), 2_000_001, id="rows"),
    ],
)
def test_past_a_limit_the_refusal_names_it_within_little_memory_and_time(spawn, write, source, rows):
    write("line.ppl", source)
    write("data.csv", "x,y\n" + "".join(f"{row},1\n" for row in range(rows)))
    process = spawn(*PREDICT, prelude=CAP_MEMORY_AND_TIME)
    out, err = process.communicate(timeout=TIMEOUT)
    assert (process.returncode, out) == (1, "")
    assert remove_progress(err).startswith("error: ")
    assert "limit" in err
