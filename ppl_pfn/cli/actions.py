"""argparse actions for options where keeping only the last value would discard part of a request."""

import argparse
from typing import Any


class StoreOnce(argparse.Action):
    """Like `store`, but a second, different value is an error."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) not in (self.default, values):
            raise argparse.ArgumentError(self, "given twice with different values, but it takes only one")
        setattr(namespace, self.dest, values)


class AppendConstant(argparse.Action):
    """Like `append` for (name, value) pairs, but a second, different value for a name is an error."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        pairs, (name, value) = getattr(namespace, self.dest), values
        if (previous := dict(pairs).get(name, value)) != value:
            raise argparse.ArgumentError(self, f"{name} is set twice, to {previous:.15g} and to {value:.15g}")
        setattr(namespace, self.dest, [*pairs, values])


class StoreExplicit(argparse.Action):
    """Like `store`, and lists the name in `explicit_options`, so that a default can be told from the same value."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, values)
        namespace.explicit_options = (*getattr(namespace, "explicit_options", ()), self.dest)
