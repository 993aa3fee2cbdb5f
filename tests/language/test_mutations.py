"""However a program is damaged, the compiler gives a sound graph or one of its own errors."""

import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from ppl_pfn.errors import LimitError, ProgramError
from ppl_pfn.language.built_ins import BUILT_INS
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.distributions import FAMILIES

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
TOKEN = re.compile(r'\n *|`[^`]*`|"[^"]*"|[\d.]+|\w+|\*\*|[<>=!]=|.')
PROGRAMS = [TOKEN.findall(text) for text in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)]
ODD = ["", "-1", "1e308", "inf", "[1, 2]", "[[1, 0], [0, 1]]", "\\", "\t", "\r", "\x00", '"""', "`", "#"]
WORDS = sorted({*ODD, *BUILT_INS, *FAMILIES, *(token for program in PROGRAMS for token in program)})


def check(text):
    try:
        program = compile_program(text, "m.ppl")
    except (ProgramError, LimitError) as error:
        assert re.fullmatch(r"m\.ppl:\d+:\d+: .+\n.*\n +\^\n.+", str(error))
        return
    assert program.target.shape == ()
    for node in program.nodes:
        assert node.support.low <= node.support.high
        assert list(node.shape) == sorted(node.shape, key=lambda axis: isinstance(axis, int))
        for index, argument in enumerate(node.args):
            assert argument.order < node.order
            assert argument.op != "category" or (node.op, index) == ("index", 1)
            assert argument.op != "gp" or (node.op, index) == ("gp_call", 0)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(PROGRAMS), st.data())
def test_mutated_programs(program, data):
    tokens = list(program)
    indices = st.sampled_from([index for index, token in enumerate(tokens) if token != " "])
    words = st.sampled_from(WORDS) | st.sampled_from(program) | st.text(max_size=2)
    for index, word in data.draw(st.lists(st.tuples(indices, words), min_size=1, max_size=3)):
        tokens[index] = word
    check("".join(tokens))
