"""Generated programs survive printing and parsing. The printer brackets everything, so it also checks precedence."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl_pfn.language import syntax as s
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.parser import parse
from ppl_pfn.language.source import Source
from ppl_pfn.training.generator import sample_program


def format_list(items):
    return ", ".join(map(format_expression, items))


def format_expression(node):
    match node:
        case s.Name():
            return f"`{node.name}`"
        case s.Number():
            return repr(node.value)
        case s.Text():
            return f'"{node.value}"'
        case s.Vector():
            return f"[{format_list(node.items)}]"
        case s.Unary():
            return f"({node.op.replace('negate', '-')} {format_expression(node.operand)})"
        case s.Binary():
            return f"({format_expression(node.left)} {node.op} {format_expression(node.right)})"
        case s.Conditional():
            if_true, test, if_false = map(format_expression, (node.if_true, node.test, node.if_false))
            return f"({if_true} if {test} else {if_false})"
        case s.Crossing():
            return ":".join(map(format_expression, node.names))
        case s.Index():
            return f"{format_expression(node.array)}[{format_list(node.indices)}]"
        case s.Slice():
            return ":".join(format_expression(bound) if bound else "" for bound in node.bounds)
        case s.Argument():
            return (f"{node.keyword}=" if node.keyword else "") + format_expression(node.value)
        case s.Call():
            index = f"[{format_expression(node.index)}]" if node.index else ""
            return f"{node.name}{index}({format_list(node.arguments)})"
    raise AssertionError(type(node))


def format_declaration(node):
    return f"`{node.name}`" + (f"[{format_list(node.axes)}]" if node.axes else "")


def format_lines(block, indent=""):
    def nested(head, body):
        return [f"{indent}{head}:", *(format_lines(body, indent + "  ") or [f"{indent}  pass"])]

    found = []
    for node in block:
        match node:
            case s.Function():
                found += nested(f"def {node.name}({format_list(node.parameters)})", node.body)
            case s.Loop():
                found += nested(f"for {node.name} in {format_expression(node.over)}", node.body)
            case s.Branch():
                for index, (test, body) in enumerate(node.arms):
                    found += nested(f"{'elif' if index else 'if'} {format_expression(test)}", body)
                found += nested("else", node.otherwise) if node.otherwise else []
            case s.Draw():
                left = (
                    f"{node.transform.name}({format_declaration(node)})" if node.transform else format_declaration(node)
                )
                found.append(f"{indent}{left} ~ {format_expression(node.value)}")
            case s.Input():
                found.append(
                    f"{indent}input {format_declaration(node)}" + ("" if node.kind == "number" else f": {node.kind}")
                )
            case s.Return():
                found.append(f"{indent}return {format_list(node.values)}")
            case _:
                found.append(
                    f"{indent}{'const ' * isinstance(node, s.Constant)}`{node.name}` = {format_expression(node.value)}"
                )
    return found


def format_program(text):
    return "\n".join(format_lines(parse(Source("<program>", text)))) + "\n"


def describe_graph(text):
    nodes = compile_program(text).nodes
    indices = {node: index for index, node in enumerate(nodes)}
    return [(n.op, n.name, n.shape, n.support, type(n.attr), [indices[arg] for arg in n.args]) for n in nodes]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.booleans())
def test_a_printed_program_compiles_to_the_same_graph(seed, held_out):
    source = sample_program(np.random.default_rng(seed), held_out).source
    text = format_program(source)
    assert format_program(text) == text
    assert describe_graph(text) == describe_graph(source)
