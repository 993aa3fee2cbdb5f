"""Continuous hidden states: exact where they are linear and Gaussian, and else with a Gaussian approximation."""

from collections.abc import Collection
from dataclasses import replace

from ppl_pfn.density.inversion import DensityDeriver
from ppl_pfn.density.states.model import StateModel, assemble, count_items, is_affine_step, iterate_items
from ppl_pfn.density.states.row_graph import RowGraph
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node, find_alternatives, find_ancestors
from ppl_pfn.language.support import POSITIVE, REAL, UNIT

_NORMAL, _LOG_NORMAL = FAMILIES["Normal"], FAMILIES["LogNormal"]
_INVERSE_LINKS = {"log": "exp", "logit": "sigmoid"}


def derive_continuous_states(row: RowGraph, imputed: Collection[str]) -> tuple[StateModel, dict[Node, Node]]:
    """The model, and the nodes that replace its predictors, or its columns, in the program.

    An `imputed` column is a state in the rows where it is missing.
    """
    builder, lagged = row.builder, row.program.lagged
    draws = _add_normal_noise(row)
    dependent = row.find_dependent(draws)
    columns = [column for column in row.columns if not dependent.isdisjoint(column.args)]
    links = {leaf: _choose_link(lagged[leaf.attr.name]) for leaf in row.leaves}
    leaves = {leaf: builder.create_node("lagged", (), leaf.attr, leaf.shape, REAL) for leaf in row.leaves}
    leaf_values = {leaf: _invert_link(links[leaf], state, builder) for leaf, state in leaves.items()}
    mapped, modelled = row.read_columns(leaf_values, imputed)
    sources = {
        state: _apply_link(links[leaf], mapped[lagged[leaf.attr.name]], builder) for leaf, state in leaves.items()
    }
    recorded = {node: mapped[node] for node in (*row.values, *draws)}
    recorded |= {column: mapped[column] for column, name in row.columns.items() if name in imputed}
    all_draws = tuple(node for node in find_ancestors(recorded.values()) if node.op == "draw")
    model = StateModel(
        "approximate", sources, all_draws, (), recorded, row.processes, row.find_columns(lagged.values())
    )

    given = frozenset(mapped[draw] for draw in draws)
    if exact := _derive_kalman(row, model, {column: modelled[column] for column in columns}, given):
        row.verify_imputed(imputed, (column for column in row.columns if column not in columns), ())
        return exact
    predictors = _find_predictors(row, draws, dependent)
    row.verify_imputed(imputed, row.columns, predictors)
    links = {node: _choose_link(node) for node in predictors}
    placeholders = {node: builder.create_node("state", (), None, node.shape, REAL) for node in predictors}
    model = replace(
        model,
        predictors=tuple(_apply_link(links[node], mapped[node], builder) for node in predictors),
        observation=row.derive_observation(
            {n: _invert_link(links[n], placeholder, builder) for n, placeholder in placeholders.items()}
        ),
        placeholders=tuple(placeholders.values()),
        read_columns=model.read_columns | row.find_columns(predictors),
    )
    # The filter gives the mean, and a Cholesky factor of the covariance.
    count = model.predictor_count
    items = iterate_items(model.build_filter_node(count + count * count, builder), builder)
    values = [next(items) for _ in range(count)]
    standard = [builder.constant(0), builder.constant(1)]
    noise = [builder.draw("draw", _NORMAL, standard, (), "") for _ in range(count)]
    for index in range(count):
        for entry, noise_item in list(zip([next(items) for _ in range(count)], noise, strict=True))[: index + 1]:
            values[index] = builder.apply("+", values[index], builder.apply("*", entry, noise_item))
    remaining = iter(values)
    return model, {n: _invert_link(links[n], assemble(remaining, n.shape, builder), builder) for n in predictors}


def _add_normal_noise(row: RowGraph) -> list[Node]:
    """The draws behind the states, and the hidden Normal draws that a column's density would be an integral over."""
    mapped, modelled = row.read_columns({})
    deriver, originals = DensityDeriver(row.builder), {copy: node for node, copy in mapped.items()}
    draws, dependent = {*row.draws}, row.find_dependent(row.draws)
    for column, copy in modelled.items():
        if column.op == "draw" or not dependent.isdisjoint(column.args):
            others = (deriver.find_draws(other) for other in modelled.values() if other is not copy)
            given = frozenset(mapped[draw] for draw in row.draws).union(*others)
            distribution = deriver.derive(copy, row.get_column_leaf(column), given)
            if distribution.log_density is None and not deriver.find_draws(copy) - {mapped[draw] for draw in row.draws}:
                name = row.columns[column]
                raise row.create_error(
                    f"`{name}` is an exact function of hidden states, so it has no density given them",
                    f"Draw it, as in `{name} ~ Normal(mean, scale)`, and compute one of the states from `{name}`.",
                    column,
                )
            for draw in deriver.find_draws(distribution.cdf) if not dependent.isdisjoint(column.args) else ():
                upstream_draws = row.find_draws([originals[draw]]) if draw in originals else []
                if all(node in draws or is_affine_step(node, []) for node in upstream_draws):
                    draws.update(upstream_draws)
    return sorted(draws, key=lambda node: node.order)


def _derive_kalman(
    row: RowGraph, model: StateModel, columns: dict[Node, Node], given: frozenset[Node]
) -> tuple[StateModel, dict[Node, Node]] | None:
    """Applies if each of `columns` is Normal or log-Normal, with a scale that depends on no state."""
    builder, deriver, families, locations, measurements = row.builder, DensityDeriver(row.builder), [], [], []
    others = {column: deriver.find_draws(copy) for column, copy in columns.items()}
    for column, copy in columns.items():  # the target is the last
        shared = given.union(*(draws for other, draws in others.items() if other is not column))
        moved = deriver._match_affine_draw(copy, shared - {copy})
        if row.program.censoring or not moved or moved[0] not in (_NORMAL, _LOG_NORMAL):
            return None
        family, (loc, scale) = moved
        if not deriver.find_draws(loc) <= {*model.draws} or any(
            n.op in ("draw", "lagged") for n in find_ancestors([scale])
        ):
            return None
        leaf = row.get_column_leaf(column)
        zeros = assemble(iter([builder.constant(0)] * count_items([column])), column.shape, builder)
        families.append(family)
        locations.append(loc if loc.shape == column.shape else builder.apply("+", loc, zeros))
        measurements.append((builder.apply("log", leaf) if family is _LOG_NORMAL else leaf, scale))
    model = replace(model, method="kalman", predictors=tuple(locations), measurements=tuple(measurements))
    model = replace(model, read_columns=model.read_columns | row.find_columns(a for n in columns for a in n.args))
    if not model.is_affine:
        return None
    # The filter gives the mean and the sd of each column, given the earlier rows and the row's earlier columns.
    node = model.build_filter_node(2 * model.predictor_count, builder)
    means, scales = iterate_items(node, builder), iterate_items(node, builder, POSITIVE, model.predictor_count)
    replacements = {}
    for column, family in zip(columns, families, strict=True):
        builder.position, parameters = (
            column.position,
            [assemble(items, column.shape, builder) for items in (means, scales)],
        )
        replacements[column] = builder.draw("draw", family, parameters, column.shape, column.name)
    return model, replacements


def _find_predictors(row: RowGraph, draws: list[Node], dependent: set[Node]) -> list[Node]:
    """The states that the columns read, or the affine functions of them that they read, whichever are fewer."""
    base = dependent.intersection([*find_ancestors([*row.values, *draws], row.columns), *row.leaves])
    extended = set(base)
    for node in row.program.nodes:
        positions = [index for index, arg in enumerate(node.args) if arg in dependent]
        is_next = node in dependent and all(node.args[index] in extended for index in positions)
        if is_next and is_affine_step(node, positions) and {*row.find_draws([node])} <= {*draws}:
            extended.add(node)
    return min(row.find_cut(extended), row.find_cut(base), key=count_items)


def _choose_link(node: Node) -> str | None:
    """The function that maps a value which is never on its bounds to all real numbers."""
    if node.support.is_within(POSITIVE) and all(map(_is_never_zero, find_alternatives(node))):
        return "logit" if node.support.is_within(UNIT) and node.op in ("draw", "sigmoid") else "log"
    return None


def _is_never_zero(node: Node) -> bool:
    if node.op in ("+", "*", "/"):
        has_switch = node.op == "*" and any(arg.support.integer and arg.support.low <= 0 for arg in node.args)
        return not has_switch and any(map(_is_never_zero, node.args))
    return node.op in ("exp", "sigmoid", "softplus") or (node.op == "draw" and not node.support.integer)


def _apply_link(link: str | None, value: Node, builder: Builder) -> Node:
    return builder.apply(link, value) if link else value


def _invert_link(link: str | None, value: Node, builder: Builder) -> Node:
    return builder.apply(_INVERSE_LINKS[link], value) if link else value
