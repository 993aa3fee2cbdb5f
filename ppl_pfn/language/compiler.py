"""Compiles a program: parse it, lower its constants and its two main functions, and check what they return."""

import math
import numbers
from collections.abc import Mapping

from ppl_pfn.errors import OptionError
from ppl_pfn.language import syntax
from ppl_pfn.language.branches import Exit
from ppl_pfn.language.builder import Builder, describe
from ppl_pfn.language.covariates import free_covariates
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.expressions import lower_number
from ppl_pfn.language.factors import FACTOR_TOTAL
from ppl_pfn.language.graph import Node, find_alternatives, find_ancestors
from ppl_pfn.language.labels import find_labels
from ppl_pfn.language.levels import verify_row_reads_own_level
from ppl_pfn.language.parser import parse
from ppl_pfn.language.processes import GP
from ppl_pfn.language.program import Censoring, Program
from ppl_pfn.language.scope import PRIOR, ROW, Context, Scope
from ppl_pfn.language.series import resolve_lagged_values, verify_processes_ignore_lags, widen_lag_supports
from ppl_pfn.language.source import Position, Source, format_names, suggest_spelling
from ppl_pfn.language.statements import inline, run_function
from ppl_pfn.language.support import Support

# A helper may replace what a program could build from other draws: these, and each of `CONSTRUCTS`.
REPLACEABLE_FAMILIES = (
    "BetaBinomial",
    "SkewNormal",
    "AsymmetricLaplace",
    "VonMises",
    "Pareto",
    "Geometric",
    "Multinomial",
)


def compile_program(
    text: str, name: str = "<program>", overrides: Mapping[str, float] | None = None, selected: str | None = None
) -> Program:
    """`name` is what messages call the program, and `overrides` replaces the values of its constants.

    `selected` names a scalar of the row, which the graph then holds even if no column depends on it.
    """
    source = Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    block, supports = parse(source), dict[str, Support]()
    program = _lower_program(source, block, overrides, selected, supports)
    if not program.is_series:
        return program
    # `previous` reads a name before its support is known: widen an assumption until it holds, and then narrow it.
    while (widened := widen_lag_supports(supports, program)) != supports:
        program = _lower_program(source, block, overrides, selected, supports := widened)
    if (narrowed := {name: value.support for name, value in program.lagged.items()}) != supports:
        program = _lower_program(source, block, overrides, selected, narrowed)
    verify_processes_ignore_lags(program)
    return program


def _lower_program(
    source: Source,
    block: syntax.Block,
    overrides: Mapping[str, float] | None,
    selected: str | None,
    lag_supports: dict[str, Support],
) -> Program:
    """Adds to `lag_supports` the assumption for each name that it lacks."""
    constants, helpers = _sort_definitions(source, block)
    prior, row = helpers.pop(PRIOR), helpers.pop(ROW)
    columns = [statement for statement in row.body if isinstance(statement, syntax.Input)]
    categories = tuple(dict.fromkeys(column.name for column in columns if column.kind == "category"))
    context = Context(Builder(source), helpers, categories, inline, lower_number, lag_supports=lag_supports)

    overrides = _check_overrides(source, constants, overrides or {})
    _lower_constants(context, constants, overrides)
    latents = _lower_prior(context, prior)
    prior_factor = latents.pop(FACTOR_TOTAL, None)
    returned = _lower_row(context, row, latents)
    row_factor = returned.values.pop(FACTOR_TOTAL, None)
    _verify_columns(context, returned, columns, row_factor)
    verify_row_reads_own_level(context.builder, [*filter(None, [prior_factor, row_factor])], "a factor")
    lagged = resolve_lagged_values(context, returned)
    verify_row_reads_own_level(context.builder, [*returned.values.values(), *lagged.values(), *context.random_nodes])

    *inputs, (target_name, target) = returned.values.items()
    warnings = tuple(message for _, message in sorted(context.warnings.items()))
    kept = {} if selected is None else {selected: _select_row_value(context, returned, selected)}
    labels = {name: find_labels(context, returned.position, node) for name, node in (returned.values | kept).items()}
    program = Program(
        source, overrides, latents, dict(inputs), target_name, target, warnings,
        censoring=_find_censoring(context, returned.position, target),
        labels={name: column_labels for name, column_labels in labels.items() if column_labels},
        dates=frozenset(column.name for column in columns if column.kind == "date"),
        crossings=context.crossings,
        weight=context.weight,
        prior_factor=prior_factor,
        row_factor=row_factor,
        selected=next(iter(kept.values()), None),
        lagged=lagged,
        lag_calls=tuple(context.lag_leaves),
    )  # fmt: skip
    return free_covariates(program, context.builder)


def _sort_definitions(source: Source, block: syntax.Block) -> tuple[list[syntax.Constant], dict[str, syntax.Function]]:
    constants, functions = [], {}
    lines: dict[str, int] = {}
    for statement in block:
        if not isinstance(statement, syntax.Constant | syntax.Function):
            remedy = "Indent it under a `def`, or write `const NAME = value` for a constant."
            raise source.make_error(statement.position, "this statement is outside any function", remedy)
        name = statement.name
        if name in lines:
            raise source.make_error(
                statement.position, f"`{name}` is already defined on line {lines[name]}", "Rename one."
            )
        lines[name] = statement.position.line
        if isinstance(statement, syntax.Constant):
            constants.append(statement)
        else:
            _verify_signature(source, statement)
            functions[name] = statement
    for required in (PRIOR, ROW):
        if required not in functions:
            misspelt = (f.position for f in functions.values() if suggest_spelling(f.name, [required]))
            remedy = f"A program defines `{PRIOR}()`, run once, and `{ROW}(...)`, run for each row."
            raise source.make_error(next(misspelt, Position(1, 1)), f"the program has no `{required}`", remedy)
    return constants, functions


def _verify_signature(source: Source, function: syntax.Function) -> None:
    if function.name in (*FAMILIES, GP) and function.name not in REPLACEABLE_FAMILIES:
        raise source.make_error(
            function.position, f"`{function.name}` is a distribution", "Give the helper another name."
        )
    seen = set()
    for parameter in function.parameters:
        if function.name == PRIOR:
            raise source.make_error(
                parameter.position, f"`{PRIOR}` takes no parameters", "Set it at the top with `const`."
            )
        if parameter.name in seen:
            raise source.make_error(parameter.position, f"`{parameter.name}` is listed twice", "List it once.")
        seen.add(parameter.name)


def _check_overrides(
    source: Source, constants: list[syntax.Constant], overrides: Mapping[str, float]
) -> dict[str, float]:
    known = [constant.name for constant in constants]
    for name, value in overrides.items():
        if name not in known:
            choice = f"Its constants are {format_names(known)}." if known else "It declares none with `const`."
            raise OptionError(f"{source.name} has no constant `{name}` to set. {choice}")
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise OptionError(f"the constant `{name}` must be set to a finite number, not {value!r}")
    return {name: float(value) for name, value in overrides.items()}


def _lower_constants(context: Context, constants: list[syntax.Constant], overrides: Mapping[str, float]) -> None:
    for constant in constants:
        value = lower_number(Scope(context, function=""), constant.value)
        if constant.name in overrides:
            if value.shape:
                problem = f"`{constant.name}` has {describe(value.shape)}, so it cannot be set to a number"
                raise context.make_error(constant.position, problem, "Build it from scalar constants, and set those.")
            value = context.get_builder(constant.position).constant(overrides[constant.name])
        context.constants[constant.name] = value


def _lower_prior(context: Context, prior: syntax.Function) -> dict[str, Node]:
    context.phase = "latent"
    scope = Scope(context, PRIOR)
    latents = run_function(scope, prior).values
    context.prior_names = {*scope.values, *latents}
    # One line can make many nodes, in a loop or a helper; it is idle only if all of them are.
    random_nodes = set(context.random_nodes)
    used = {node.position for node in find_ancestors(latents.values()) if node in random_nodes}
    for node in context.random_nodes:
        if node.position not in used:
            problem = f"`{node.name}` is drawn, but nothing that `{PRIOR}` returns depends on it"
            context.warn(node.position, problem, "Return it, or remove it.")
    return latents


def _lower_row(context: Context, row: syntax.Function, latents: Mapping[str, Node]) -> Exit:
    context.phase = "draw"
    scope = Scope(context, ROW)
    for parameter in row.parameters:
        name = parameter.name
        if name not in latents:
            remedy = "" if name in context.prior_names else suggest_spelling(name, latents)
            remedy = remedy or f"Return it from there, or declare a column with `input {name}`."
            raise context.make_error(parameter.position, f"`{PRIOR}` does not return `{name}`", remedy)
        scope.values[name] = latents[name]
    return run_function(scope, row)


def _verify_columns(context: Context, returned: Exit, declared: list[syntax.Input], factor: Node | None) -> None:
    """What the row returns must be fit to bind to the columns of a table."""
    position, values = returned.position, returned.values
    if not values:
        raise context.make_error(position, f"`{ROW}` returns nothing", "Return the inputs, and then the target.")
    target_name, target = list(values.items())[-1]
    if target.op in ("input", "category"):
        remedy = "The last name returned is the target: draw it with `~`, and list the inputs before it."
        if factor:
            remedy = (
                f"For a custom likelihood, give its range in place of `input`: `{target_name} ~ Uniform(low, high)`, "
                "or `DiscreteUniform` for whole numbers. Then add its log density with `factor`."
            )
        raise context.make_error(position, f"the target `{target_name}` is an input", remedy)
    if target.shape:
        problem = f"the target `{target_name}` must be a scalar, not {describe(target.shape)}"
        remedy = "Return the inputs first, and last the one number to predict."
        if target.attr is FAMILIES["Multinomial"]:
            remedy = (
                f"Name its items after their columns, as in `yes = {target_name}[0]`, and return all but one of them."
            )
        raise context.make_error(position, problem, remedy)
    for column in declared:
        node = values.get(column.name)
        if node is None or node.op not in ("input", "category") or node.attr != column.name:
            problem = f"the input `{column.name}` is not returned" + (" as it was read" if node else "")
            raise context.make_error(column.position, problem, "List it, unchanged, in the `return` before the target.")
    for name, node in values.items():
        if node.op == "gp" or (node.op == "category" and node.attr != name):
            raise context.make_error(position, f"`{name}` cannot be a column", "Leave it out of the `return`.")
        if len(node.shape) > 1 or any(isinstance(axis, str) for axis in node.shape):
            problem = f"`{name}` has {describe(node.shape)}, so it cannot be read from columns"
            raise context.make_error(position, problem, "An input is a scalar, or a vector of fixed size.")


def _select_row_value(context: Context, returned: Exit, name: str) -> Node:
    first, *others = context.row_scopes
    values = {key: value for key, value in first.items() if all(scope.get(key) is value for scope in others)}
    nodes = {key: value for key, value in (values | returned.values).items() if isinstance(value, Node)}
    scalars = [key for key, node in nodes.items() if not node.shape and node.op not in ("input", "category", "gp")]
    if name in scalars:
        return nodes[name]
    if name in nodes:
        problem = (
            "is an `input`, which the program does not model"
            if nodes[name].op in ("input", "category")
            else "is not a scalar"
        )
    elif any(name in scope for scope in context.row_scopes):
        problem = "does not have one value on every path. Set it before the branch, or use a single `return`"
    else:
        problem = f"is not a name of `{ROW}`"
    remedy = (name not in nodes and suggest_spelling(name, scalars)) or f"The targets are {format_names(scalars)}."
    raise OptionError(f"{context.builder.source.name}: the target `{name}` {problem}. {remedy}")


def _find_censoring(context: Context, position: Position, target: Node) -> Censoring | None:
    if not context.censored:
        return None
    sides = [side for side in find_alternatives(target, context.censored) if side.op != "constant"]
    if unused := [node for node in context.censored if node not in sides]:
        remedy = "Return this name last, unchanged. For fixed limits, use `Censored`."
        raise context.make_error(unused[0].position, "only the target can be censored by an indicator", remedy)
    found = {context.censored.get(side) for side in sides}
    if len(found) > 1:
        raise context.make_error(
            position, "the censoring differs between branches", "Censor the target alike on all of them."
        )
    return found.pop()
