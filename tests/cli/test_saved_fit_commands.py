from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "command",
    [
        "predict",
        "predict --query query.csv",
        "posterior",
        "ppc",
        "sensitivity",
        "suggest --query query.csv",
        "explain --query query.csv",
        "simulate",
    ],
)
def test_command_gives_the_same_output_from_a_saved_fit(cli, command):
    name, *options = command.split()
    expected = cli(name, "line.ppl", "data.csv", *options)
    assert cli("fit", "line.ppl", "data.csv", "-o", "saved.bin").code == 0
    Path("line.ppl").unlink()
    Path("data.csv").unlink()
    assert cli(name, "saved.bin", *options) == expected
    assert expected.code == 0 and expected.out


def test_compare_mixes_saved_fits_and_programs(cli):
    cli("fit", "line.ppl", "data.csv", "-o", "narrow.fit")
    cli("fit", "line.ppl", "data.csv", "-o", "wide.fit", "--set", "NOISE=3")
    saved = cli("compare", "wide.fit", "narrow.fit", "--format", "csv")
    mixed = cli("compare", "wide.fit", "line.ppl", "data.csv", "--format", "csv")
    assert [row["program"] for row in saved.rows] == ["narrow.fit", "wide.fit"]
    assert saved.column("elpd") == pytest.approx(mixed.column("elpd"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("data.csv", "holds its data"),
        ("--seed 0", "fitted with --seed 3"),
        ("--set NOISE=1", "--set cannot"),
        ("--by x", "--by cannot"),
        ("-o line.fit", "will not write over"),
    ],
)
def test_options_that_would_change_a_saved_fit_are_refused(cli, options, message):
    cli("fit", "line.ppl", "data.csv", "-o", "line.fit", "--seed", 3)
    outcome = cli("predict", "line.fit", *options.split())
    assert outcome.code == 2 and message in outcome.err
