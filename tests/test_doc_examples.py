"""Runs the code blocks of the user's pages, in order and in one folder for each page."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

import ppl_pfn
from ppl_pfn.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/tutorial.md", "docs/api.md", "docs/coming-from.md"]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+\.\d+")


def run_shell(block):
    """Commands that install or test are left to CI."""
    for command in re.split(r"\n|&&", block):
        program, *arguments = shlex.split(command, comments=True) or [""]
        if program == "cd":
            os.chdir(*arguments)
        elif Path(program).name == "ppl-pfn":
            assert main(arguments) == 0, command


def assert_alike(printed, shown):
    if shown.split("\n")[0].endswith(" ess"):  # an ESS is a noisy estimate, unlike the columns before it
        printed, shown = (re.sub(r"\d+$", "ESS", text, flags=re.MULTILINE) for text in (printed, shown))
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
    found, expected = ([*map(float, NUMBER.findall(text))] for text in (printed, shown))
    assert found == pytest.approx(expected, rel=0.03, abs=0.05)


@pytest.mark.filterwarnings("error::ppl_pfn.UnreliableWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "programs", tmp_path / "programs")
    monkeypatch.chdir(tmp_path)
    namespace, printed = {}, None
    blocks = BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    assert blocks
    for language, block in blocks:
        if language == "sh":
            run_shell(block)
        elif language == "python" and block.startswith(("def latent_prior", "const ")):
            ppl_pfn.parse(block)
        elif language == "python":
            exec(block, namespace)
        elif language == "text" and printed:
            assert_alike(printed, block)
        printed = capsys.readouterr().out


@pytest.mark.parametrize(
    ("page", "program"),
    [("tutorial", "penguins/one_line"), ("tutorial", "penguins/model"), ("coming-from", "hierarchical/model")],
)
def test_a_page_shows_the_program_that_it_runs(page, program):
    _, packaged = (ROOT / "programs" / f"{program}.ppl").read_text(encoding="utf-8").split("\n", 1)
    assert packaged in (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert not [name for name in ppl_pfn.__all__ if not re.search(rf"`{name}\b", page)]
