"""Each file in invalid/ ends with the message that it must get, in lines that start with `#>`."""

from pathlib import Path

import pytest

from ppl_pfn.errors import LimitError, ProgramError
from ppl_pfn.language.compiler import compile_program

FILES = sorted((Path(__file__).parent / "invalid").glob("*.ppl"))


@pytest.mark.parametrize("path", FILES, ids=[path.stem for path in FILES])
def test_message(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    expected = "\n".join(line[3:] for line in lines if line.startswith("#>"))
    program = "\n".join(line for line in lines if not line.startswith("#>"))
    with pytest.raises(LimitError if path.stem.startswith("limit_") else ProgramError) as caught:
        compile_program(program, path.name)
    assert str(caught.value) == expected


def test_a_message_is_short_and_holds_no_escape_codes():
    with pytest.raises(ProgramError) as caught:
        compile_program(f"const K = {'1 + ' * 500}`\x1b[2J` $")
    _, excerpt, caret, _ = str(caught.value).split("\n")
    assert "\x1b" not in excerpt and len(excerpt) < 250
    assert excerpt[caret.index("^")] == "$"
