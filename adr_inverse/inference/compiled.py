"""Numba, for the recursions and the small inner loops that NumPy cannot vectorise."""

import os
from collections.abc import Callable
from typing import Any

import numba

from .. import cache

if not os.access(os.path.dirname(__file__), os.W_OK) and not numba.config.CACHE_DIR:
    numba.config.CACHE_DIR = str(cache.folder() / "numba")


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compiled at the first call, and kept on disk. Numba renews that only when the function's own file
    changes, so a compiled function calls none from another file."""
    return numba.njit(function, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
