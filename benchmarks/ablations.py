"""What the network and its parts add at effort 0: `python -m benchmarks.ablations [WEIGHTS]...`."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.generated_cases import QUERY_COUNT, Case, load_cases
from ppl_pfn.data.binding import bind_data
from ppl_pfn.inference.options import Options
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.network.runtime import Network, load_network
from ppl_pfn.network.weights_file import encode_weights_file
from ppl_pfn.training.evaluation import build_reference, compute_score


def replace_parameters(network: Network, values: dict[str, float]) -> Network:
    """Fills each parameter whose name matches a pattern."""
    parameters = dict(network.weights.parameters)
    for pattern, value in values.items():
        parameters |= {
            name: np.full_like(array, value) for name, array in parameters.items() if re.search(pattern, name)
        }
    return Network(encode_weights_file(replace(network.weights, parameters=parameters)), "the ablated weights")


def load_example_cases() -> list[Case]:
    """The example programs and those on real data that the network reads. Every eighth row is held out as a query."""
    cases, root = [], Path(__file__).parent
    for path in sorted([*root.glob("field/*/model.ppl"), *root.parent.glob("programs/*/model.ppl")]):
        program = compile_program(path.read_text())
        if program.is_series or program.factor or program.weight:
            continue
        rows = bind_data(program, path.with_name("data.csv")).rows
        if any(np.isnan(rows.inputs[name]).any() for name in program.drawn_inputs):
            continue
        rows = rows.take(np.flatnonzero(np.isfinite(rows.target)))
        is_query = np.arange(len(rows)) % 8 == 4
        queries = rows.take(np.flatnonzero(is_query)[:QUERY_COUNT]).without_target()
        if reference := build_reference(program, rows.take(np.flatnonzero(~is_query)), queries, effort=1):
            cases.append(Case(len(cases), program, reference))
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="*", type=Path, help="score these, in place of the ablations")
    parser.add_argument("--count", type=int, default=100, help="programs of each set (default: 100)")
    parser.add_argument("--seeds", type=int, default=1, help="answers to each program (default: 1)")
    parser.add_argument("--cache", type=Path, default=Path("runs/generated"), help="directory for the references")
    args = parser.parse_args()
    sets = {
        name: load_cases(args.cache, range(args.count), held_out, effort=1)
        for name, held_out in (("generated", False), ("held out", True))
    }
    sets["examples"] = load_example_cases()
    default_network = load_network()
    variants = {str(path): load_network(path) for path in args.weights} or {
        "no network": None,
        "no graph": replace_parameters(default_network, {r"^graph\.embedding": 0, r"^graph\.edge_offset": -6}),
        "no learned controls": replace_parameters(default_network, {r"\.control\.": 0}),
        "full": default_network,
    }
    print("| predictor |", " | ".join(f"{name} ({len(cases)})" for name, cases in sets.items()), "|")
    for name, network in variants.items():
        options = [Options("pfn" if network else "particles", 0, seed, progress=False) for seed in range(args.seeds)]
        scores = [
            compute_score(
                np.array([case.reference.compute_kl(case.program, o, network) for case in cases for o in options])
            )
            for cases in sets.values()
        ]
        print(f"| {name} |", " | ".join(f"{score:.4f}" for score in scores), "|", flush=True)


if __name__ == "__main__":
    main()
