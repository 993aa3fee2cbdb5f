import json
import subprocess
import sys
from pathlib import Path

import pytest

import ppl_pfn
from ppl_pfn.analysis.checks import martingale
from ppl_pfn.cli.main import main
from ppl_pfn.inference import pipeline

COMMANDS = {
    "predict line.ppl data.csv": "x y mean sd q5 q50 q95",
    "simulate line.ppl data.csv": "x y",
    "simulate line.ppl --priors": "latent q5 q50 q95",
    "posterior line.ppl data.csv --quantiles 0.1": "latent mean sd q10 mcse ess",
    "compare flat.ppl line.ppl data.csv": "program elpd se difference difference_se refits",
    "explain line.ppl data.csv --query new.csv": "query statistic prediction kind name values effect",
    "suggest line.ppl data.csv --query new.csv": "line x mean sd p_improvement expected_improvement",
    "check line.ppl data.csv --no-nuts --simulations 10": "part verdict figure limit false_alarm detail",
}
FITTING = [command for command in COMMANDS if not command.startswith(("simulate", "check", "predict"))]


@pytest.fixture
def run(programs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"line.ppl": programs["line"], "flat.ppl": programs["flat"], "new.csv": "x\n0.5\n2\n"}
    for name, text in (files | {"data.csv": "x,y\n-1,0.4\n-0.5,0.5\n0,1.2\n0.5,1.1\n1,1.9\n0.2,0.9\n"}).items():
        Path(name).write_text(text)

    def run(command):
        code, (out, err) = main([*command.split(), "--format", "json"]), capsys.readouterr()
        return code, json.loads(out or "[]"), err

    return run


@pytest.mark.parametrize(("command", "columns"), COMMANDS.items())
def test_each_command_writes_its_table_and_its_picture(run, command, columns):
    pytest.importorskip("matplotlib")
    code, rows, err = run(f"{command} --plot out.png")
    assert (code, list(rows[0])) == (0, columns.split()), err
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_the_longer_tables(run):
    assert len(run("posterior line.ppl data.csv --draws 7")[1]) == 7
    assert list(run("compare flat.ppl line.ppl data.csv --pointwise")[1][0]) == ["line", "line.ppl", "flat.ppl"]
    assert [row["x"] for row in run("simulate line.ppl data.csv --query new.csv --count 2")[1]] == [0.5, 2, 0.5, 2]


@pytest.mark.parametrize("command", FITTING)
def test_rows_that_go_unused_are_counted_once(run, command):
    Path("data.csv").write_text(f"Survey\n{Path('data.csv').read_text()}3,\n4,NA\n")
    err = run(command)[2]
    assert err.count("skipped 1 title row") == 1
    assert "Observed: 6 rows. Not used: 2 rows whose `y` is empty." in err


def test_compare_scores_a_test_set_and_sets_a_constant_where_it_is_declared(run, programs):
    Path("test.csv").write_text("x,y\n0,1\n1,2\n")
    Path("wide.ppl").write_text("const NOISE = 9\n" + programs["line"].replace("0.5", "NOISE"))
    code, rows, err = run("compare wide.ppl line.ppl data.csv --query test.csv --set NOISE=0.5")
    assert code == 0 and "Scored 2 rows of test.csv" in err
    assert rows[1]["difference"] == pytest.approx(0, abs=0.02)
    assert run("compare wide.ppl line.ppl data.csv --set NOISY=1")[0] == 2


@pytest.mark.parametrize("command", FITTING)
def test_an_unreliable_answer_is_written_and_named(run, monkeypatch, command):
    monkeypatch.setattr(pipeline, "diagnose_sampling", lambda *_: "the runs went astray")
    code, rows, err = run(command)
    assert code == 3 and rows
    assert "error: the check failed" in err and "the runs went astray" in err and "warning" not in err


def test_python_warns_once_of_an_unreliable_answer(models, line_data, monkeypatch):
    monkeypatch.setattr(pipeline, "diagnose_sampling", lambda *_: "the runs went astray")
    with pytest.warns(ppl_pfn.UnreliableWarning, match="the explanation is not reliable") as caught:
        found = ppl_pfn.explain(models["line"].fit(line_data, effort=1), {"x": [1]})
    assert len(caught) == 1 and not found.reliable


def test_a_failed_part_gives_a_failing_exit(run, monkeypatch):
    monkeypatch.setattr(
        "ppl_pfn.analysis.checks.report.check_martingale", lambda *_: martingale.Martingale("drift", 2, 1)
    )
    code, rows, err = run("check line.ppl data.csv --no-nuts --simulations 10")
    assert (code, rows[2]["verdict"]) == (3, "fail")
    assert "`martingale` failed" in err and "`nuts` was skipped" in err


def test_a_picture_that_cannot_be_written_is_refused_first(run, monkeypatch):
    Path("data.png").write_text("x,y\n1,2\n")
    assert run("posterior line.ppl data.png --plot data.png")[:2] == (2, [])
    assert run("posterior line.ppl data.csv --plot out.gif")[:2] == (2, [])
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    code, rows, err = run("posterior line.ppl data.csv --plot out.png")
    assert (code, rows) == (1, []) and "[plot]" in err


def test_no_command_imports_an_extra_that_it_does_not_need(run):
    script = (
        "import sys; from ppl_pfn.cli.main import main\n"
        f"assert not any(main(command.split()) for command in {list(COMMANDS)})\n"
        "assert not {'matplotlib', 'jax', 'torch', 'pandas', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
