import shlex
from pathlib import Path

import ppl_pfn


def test_it_lists_the_starters(cli):
    listed = cli("new")
    assert listed.code == 0
    assert [line.split()[0] for line in listed.out.splitlines()] == list(ppl_pfn.starters())
    assert "A coin of unknown bias\n" in listed.out


def test_the_command_that_it_prints_runs(cli):
    outcome = cli("new", "learning_curve", "my work/curve")
    assert (outcome.code, outcome.out) == (0, "")
    ran = cli(*shlex.split(outcome.err.splitlines()[-1])[1:], "--format", "csv")
    assert ran.column("epoch").tolist() == [20, 50, 100]


def test_real_data_keep_their_credit(write):
    copied = {path.name for path in ppl_pfn.new("penguins").iterdir()}
    assert copied == {"README.md", "data.csv", "model.ppl", "one_line.ppl", "query.csv"}


def test_it_copies_nothing_if_a_file_is_in_the_way(cli):
    before = Path("data.csv").read_text()
    refused = cli("new", "coin", ".")
    assert refused.code == 1
    assert "will not write over data.csv" in refused.err
    assert Path("data.csv").read_text() == before
    assert not Path("model.ppl").exists()


def test_a_file_is_not_a_folder(cli):
    refused = cli("new", "coin", "data.csv")
    assert refused.code == 1
    assert "cannot write in the folder" in refused.err


def test_an_unknown_name_gets_the_list(cli):
    refused = cli("new", "../coin")
    assert refused.code == 2
    assert "Did you mean coin?" in refused.err
    assert "survival" in refused.err
