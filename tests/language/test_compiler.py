"""What valid programs become."""

import itertools
import math
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

from ppl_pfn.errors import LimitError, OptionError, ProgramError
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.functions import ELEMENTWISE, NUMPY
from ppl_pfn.language.limits import MAX_CHARACTERS, MAX_DEPTH

PLAIN = """\
def latent_prior():
    w[2] ~ Normal(0, 1)
    return w

def sample_single_example(w):
    input x[2]
    y ~ Normal(dot(w, x), 0.1)
    return x, y
"""


def write(row="y ~ Normal(0, 1)", prior="", top="", latents=""):
    """A program whose row has the inputs a, b and the category g, and whose target is y."""
    prior_body = textwrap.indent(f"{textwrap.dedent(prior)}\nreturn {latents}", "    ")
    row_body = textwrap.indent(f"input a, b, g: category\n{textwrap.dedent(row)}\nreturn a, b, g, y", "    ")
    return (
        f"{textwrap.dedent(top)}\ndef latent_prior():\n{prior_body}\ndef sample_single_example({latents}):\n{row_body}"
    )


def show(node, expand=True):
    """A node as a formula, in which a latent inside it goes by its name."""
    if node.op == "constant":
        return f"{node.attr:g}"
    if node.op in ("input", "category", "is_level"):
        return "=".join(node.attr) if node.op == "is_level" else node.attr
    if node.op in ("latent", "gp") and not expand:
        return node.name
    arguments = ", ".join(show(argument, expand=False) for argument in node.args)
    if node.op == "stack":
        return f"[{arguments}]"
    return f"{type(node.attr).__name__ if node.op in ('latent', 'draw') else node.op}({arguments})"


def evaluate(node, inputs):
    if node.op in ("constant", "input"):
        return np.asarray(inputs.get(node.attr, node.attr), float)
    return ELEMENTWISE[node.op].compute(NUMPY, *(evaluate(argument, inputs) for argument in node.args))


def test_a_program_names_its_parts():
    program = compile_program(PLAIN, "plain.ppl")
    assert (program.source.name, program.target_name, program.warnings) == ("plain.ppl", "y", ())
    assert [(name, node.op, node.shape) for name, node in program.latents.items()] == [("w", "latent", (2,))]
    assert [(name, node.op, node.shape) for name, node in program.inputs.items()] == [("x", "input", (2,))]
    assert (program.target.op, program.target.position) == ("draw", (7, 9))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("    ", "\t"),
        PLAIN.replace("    return", "\treturn"),
        PLAIN.replace(" ~ ", "\u00a0~\u00a0"),
        "\ufeff" + PLAIN,
        PLAIN.rstrip(),
        PLAIN + "      # the end",
        "\n" + textwrap.indent(PLAIN, "        ") + "  ",
        PLAIN.replace("\n", "  # note\n\n# (\n  \n"),
        PLAIN.replace("x), 0.1)", "x,),\n# the noise\n  scale=1e-1,\n)"),
        PLAIN.replace("y ~ ", "y ~ \\\n"),
        PLAIN.replace("return x, y", "return (\n x,\n y,\n)").replace("return w", "return (w,)").replace("(w)", "(w,)"),
        '"""About\nthe model (all of it."""\n' + PLAIN.replace(":\n", ":\n    'A docstring.'\n    pass\n"),
        PLAIN.replace("w", "`w`"),
        "\n".join(reversed(PLAIN.split("\n\n"))),
    ],
)
def test_layout_does_not_matter(text):
    assert show(compile_program(text).target) == "Normal(matmul(w, x), 0.1)"


@pytest.mark.parametrize(
    "name", ["floor", "exp", "lambda", "class", "const", "input", "pi", "größe", "`a b#.`", "`if`"]
)
def test_names(name):
    program = compile_program(write(f"y = exp({name})", f"{name} ~ Normal(0, 1)", latents=name))
    assert show(program.target) == f"exp({name.strip('`')})"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("y ~ a + Normal(0, 1) * b", "+(a, *(Normal(0, 1), b))"),
        ("y ~ Normal(a, b)", "Normal(a, within(b, 0, inf))"),
        ("y ~ Normal(scale=exp(b), loc=a)", "Normal(a, exp(b))"),
        ("y ~ TruncatedNormal(a, 1, high=b)", "TruncatedNormal(a, 1, -inf, b)"),
        ("y ~ Bernoulli(a)", "Bernoulli(logit(a))"),
        ("y ~ Bernoulli(logits=a)", "Bernoulli(a)"),
        ("y ~ Bernoulli(sigmoid(a))", "Bernoulli(a)"),
        ("y ~ Poisson(exp(a))", "Poisson(a)"),
        ("y ~ Poisson(0)", "Poisson(-inf)"),
        ("y ~ Categorical(softmax([a, b]))", "Categorical([a, b])"),
        ("k ~ Poisson(softmax([a, b]))\ny = k[0]", "index(Poisson(log(softmax([a, b]))), 0)"),
        ("y = mean([a, b])", "/(sum([a, b]), 2)"),
        ("y = clip(relu(a), 1, b)", "min(max(max(a, 0), 1), b)"),
        ("y = [[1, a], [b, 2]][1, 0] + 1", "+(b, 1)"),
        ("y = sum(cumsum([1, 2]) * 2) + [1, 2] @ [3, 4]", "19"),
        ('y = (g == "x") + ("z" != g)', "+(g=x, not(g=z))"),
        ("y = (g == 2) + (-1.5 == g)", "+(g=2, g=-1.5)"),
        ("y = -a if 1 < 2 else [a][5]", "negate(a)"),
        ("if a:\n    y = 0\nelse:\n    y ~ Poisson(1)", "where(a, 0, Poisson(0))"),
        ("if a:\n    unused = 1\ny = 2", "2"),
        ("y = 0\nfor i in range(2):\n    if i > 0 and [a, b][i - 1]:\n        y = i", "where(and(1, a), 1, 0)"),
        ("y = a\nfor i in range(2):\n    y ~ Normal(y, 1)", "Normal(Normal(a, 1), 1)"),
        ("y ~ Normal(0, 1)\nif a:\n    return a, b, g, y", "Normal(0, 1)"),
    ],
)
def test_rows(row, expected):
    assert show(compile_program(write(row)).target) == expected


@pytest.mark.parametrize(
    ("prior", "expected", "shape"),
    [
        ("v ~ Normal([0, 1], 1)", "Normal([0, 1], 1)", (2,)),
        ("v[4, 1 + 2] ~ Normal(0, 1)", "Normal(0, 1)", (4, 3)),
        ("v[g, 2] ~ Normal([0, 1], 1)", "Normal([0, 1], 1)", ("g", 2)),
        ("u[g] ~ Normal(0, 1)\nv ~ Normal(2 * u, 1)", "Normal(*(2, u), 1)", ("g",)),
        ("v[3] ~ Dirichlet([1, 2, 3])", "Dirichlet([1, 2, 3])", (3,)),
        ("v[3] ~ Dirichlet(1)", "Dirichlet([1, 1, 1])", (3,)),
        ("v[g] ~ MultivariateNormal(0, [[2, 1], [1, 2]])", "MultivariateNormal([0, 0], [[2, 1], [1, 2]])", ("g", 2)),
        ("v[g, 1] ~ MultivariateNormal([3], [[2]])", "MultivariateNormal([3], [[2]])", ("g", 1)),
        ("v[5] ~ Categorical([1, 1] / 2)", "Categorical([-0.693147, -0.693147])", (5,)),
        ("p[g, 3] ~ Dirichlet(1)\nv ~ Categorical(p)", "Categorical(log(p))", ("g",)),
        ('s ~ Uniform(-1, 1)\nv ~ GP("rbf", s, scale=2)', "gp([within(s, 0, inf)], 2)", ()),
    ],
)
def test_latents(prior, expected, shape):
    latent = compile_program(write(prior=prior, latents="v")).latents["v"]
    assert (show(latent), latent.shape) == (expected, shape)


def test_noise_that_is_shifted_by_a_vector_is_drawn_for_each_item():
    program = compile_program(write(prior="v ~ [1, 2] + Normal(0, 1)", latents="v"))
    assert program.latents["v"].args[1].shape == (2,)
    assert not program.warnings


def test_helpers_take_categories_and_gps():
    top = "def effect(f, table, level, x):\n    return f([x, 1]) + table[level, 1]"
    prior = 'f ~ GP("matern32", 1, 1)\nu[g, 2] ~ Normal(0, 1)'
    program = compile_program(write("y = effect(f, u, x=a, level=g)", prior, top, latents="f, u"))
    assert show(program.target) == "+(gp_call(f, [a, 1]), index(index(u, g), 1))"


def test_each_call_of_a_helper_draws_anew():
    top = "def noise():\n    z ~ Normal(0, 1)\n    return z"
    program = compile_program(write("y = noise() - noise()", "v = noise()", top, latents="v"))
    first, second = program.target.args
    assert first is not second and (first.op, program.latents["v"].op) == ("draw", "latent")


@pytest.mark.parametrize(
    "body",
    [
        "return -a ** 2 + 2 ** -b * 3 / 4 - a - 2 ** 3 ** 2",
        "return (not a < b and b != 0 or a == 2) + (1 if a else 2 if b else 3)",
        """
        if a < 0:
            return 1
        elif b < 0:
            m = 2
        elif a == b:
            return 3
        else:
            m = 4
        return m + a
        """,
        """
        if a > 0:
            if b > 0: return 1
            m = 2
        else:
            if b > 0:
                m = 3
            else:
                return 4
        return 10 * m
        """,
        """
        total = 0
        for i in range(3):
            for j in range(i, -2, -1):
                step = a * i + j
                if step == b:
                    return 100 * i + j
                if step > 0:
                    total = total + step
        return total + step
        """,
    ],
)
def test_control_flow_agrees_with_python(body):
    helper = "def f(a, b):\n" + textwrap.indent(textwrap.dedent(body), "    ")
    target = compile_program(write("y = f(a, b)", top=helper)).target
    python = {}
    exec(helper, python)
    for a, b in itertools.product(range(-1, 3), repeat=2):
        assert evaluate(target, {"a": a, "b": b}) == pytest.approx(python["f"](a, b))


def test_constants_follow_overrides():
    text = write("y = V[1] * pi", "w[L] ~ Normal(0, 1)", "const K = 2\nconst L = K + 1\nconst V = [1, L] * 2", "w")
    assert compile_program(text).latents["w"].shape == (3,)
    program = compile_program(text, overrides={"K": 4})
    assert (program.latents["w"].shape, program.target.attr, program.overrides) == ((5,), 10 * math.pi, {"K": 4})
    with pytest.raises(OptionError, match=r"no constant `k` to set\. Its constants are `K`, `L`, `V`"):
        compile_program(text, overrides={"k": 4})
    with pytest.raises(OptionError, match="finite number, not nan"):
        compile_program(text, overrides={"K": math.nan})
    with pytest.raises(ProgramError, match="cannot be set to a number"):
        compile_program(text, overrides={"V": 1})


def test_warnings():
    text = write("y ~ Normal(0, s)", "idle ~ Normal(0, 1)\nm ~ Normal(0, 1)\ns ~ Normal(m, 1)", latents="s")
    assert [warning.split("\n")[0] for warning in compile_program(text, "m.ppl").warnings] == [
        "m.ppl:3:12: warning: `idle` is drawn, but nothing that `latent_prior` returns depends on it",
        "m.ppl:9:19: warning: `scale` of `Normal` is a draw that can be negative, and such draws are discarded",
    ]
    assert not compile_program(write("y ~ Normal(0, s + a)", "s ~ Normal(0, 1)", latents="s")).warnings


def test_long_programs_compile():
    assert len(compile_program(write("y = " + " + ".join(["a * b"] * 2000))).nodes) > 2000
    arms = "".join(f"elif a == {i}:\n    y = {i}\n" for i in range(1, 300))
    assert len(compile_program(write(f"if a == 0:\n    y = 0\n{arms}else:\n    y = b")).nodes) > 900
    assert compile_program(write("y = " + "(" * 2000 + "a + b" + ")" * 2000)).target.op == "+"


def format_helper_chain(length, body):
    return "def f0(x): return x\n" + "".join(f"def f{i + 1}(x): return {body.format(i)}\n" for i in range(length))


DEEP = 10 * MAX_DEPTH
TOO_LARGE = {
    "characters": (write() + "\n" + "#" * MAX_CHARACTERS, "characters"),
    "calls": (write("y = " + "exp(" * DEEP + "a" + ")" * DEEP), "nested"),
    "distributions": (write("y ~ " + "Normal(1, " * DEEP + "a" + ")" * DEEP), "nested"),
    "signs": (write("y = " + "-" * DEEP + "a"), "nested"),
    "powers": (write("y = " + "a ** " * DEEP + "a"), "nested"),
    "indices": (write("y = " + "[a][" * DEEP + "0" + "]" * DEEP), "nested"),
    "blocks": (write("".join(f"{' ' * i}if a:\n" for i in range(200)) + " " * 200 + "y = 1"), "nested"),
    "helpers": (write(f"y = f{DEEP}(a)", top=format_helper_chain(DEEP, "f{0}(x)")), "nested"),
    "doubling helpers": (write("y = f25(a)", top=format_helper_chain(25, "f{0}(f{0}(x))")), "steps"),
    "loops": (write("for i in range(50000):\n    for j in range(50000):\n        pass"), "steps"),
    "doubling vectors": (write("y = a\nfor i in range(99):\n    y = [y, y]"), "axes"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_limits(name):
    text, word = TOO_LARGE[name]
    with pytest.raises(LimitError, match=word):
        compile_program(text)


def test_the_reference_holds_valid_programs():
    page = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
    programs = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert programs and not any(compile_program(text).warnings for text in programs)
