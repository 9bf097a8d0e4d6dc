"""Infer what was released into a flow, and when, from sensor readings."""

import os
from importlib import import_module
from typing import Any

# Threaded BLAS slows the sparse solvers and oversubscribes MPI ranks. It reads this when it is loaded.
THREADS_CHOSEN_BY_USER = "OMP_NUM_THREADS" in os.environ
os.environ.setdefault("OMP_NUM_THREADS", "1")

__version__ = "0.1.0"

_HOMES = {
    "Case": "case",
    "InputError": "errors",
    "SolverError": "errors",
    "Maps": "maps",
    "Results": "results",
    "check": "workflow.check",
    "export": "workflow.export",
    "new": "workflow.new",
    "place_sensors": "workflow.design",
    "predict": "workflow.run",
    "run": "workflow.run",
    "simulate": "workflow.simulate",
    "study": "workflow.study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
