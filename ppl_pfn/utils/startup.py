"""Speeds up the start and the exit of a process that runs only this package: the command, or a worker."""

import atexit
import gc
import importlib.util
import sys


def reduce_garbage_collection() -> None:
    """Collecting, as modules load and again at exit, slows a short run."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def defer_unused_imports() -> None:
    """SciPy touches these modules, at a tenth of a short run's time. They will load when they are first used."""
    for name in ("numpy.f2py", "numpy.testing"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)) and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
            package, _, attribute = name.rpartition(".")
            setattr(sys.modules[package], attribute, sys.modules[name])
