"""`python -m benchmarks.speed.worker MODULE ARGUMENT` answers pickled calls of that module's `Runner`."""

import importlib
import os
import pickle
import resource
import sys


def main(module: str, argument: str) -> None:
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not mix with the pickles
    runner = importlib.import_module(f"{__package__}.{module}").Runner(argument)
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        result = getattr(runner, method)(*arguments)
        pickle.dump((result, resource.getrusage(resource.RUSAGE_SELF)), results)
        results.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
