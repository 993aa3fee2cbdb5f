import pytest

from ppl_pfn.language.compiler import compile_program


@pytest.fixture
def program():
    """Compiles the lines of a row's function, under a prior with a scalar `b` and a vector `w`."""

    def compile_rows(*lines):
        prior = "def latent_prior():\n    b ~ Normal(0, 1)\n    w[3] ~ Normal(0, 1)\n    return b, w\n"
        return compile_program(f"{prior}def sample_single_example(b, w):\n" + "".join(f"    {x}\n" for x in lines))

    return compile_rows


@pytest.fixture
def line(program):
    return program("input x", "y ~ Normal(b * x, 1)", "return x, y")


@pytest.fixture
def towns(program):
    return program("input town: category", "input x", "y ~ Normal(b * x, 1)", "return town, x, y")


@pytest.fixture
def no_inputs(program):
    return program("y ~ Normal(b, 1)", "return y")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the working directory, so that messages show its bare name."""
    monkeypatch.chdir(tmp_path)

    def write_file(text, encoding="utf-8", name="data.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return name

    return write_file
