"""Numba, for the recursions and the small inner loops that NumPy cannot vectorise."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from .. import cache

_HERE = Path(__file__).parent
# Numba would keep a function when only another file, which it calls, has changed.
_VERSION = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.py")))).hexdigest()[:12]
_FOLDER = (_HERE / "__pycache__" if os.access(_HERE, os.W_OK) else cache.folder()) / f"numba-{_VERSION}"


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compiled at the first call, and kept on disk."""
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_FOLDER)
    try:
        return numba.njit(function, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    finally:
        numba.config.CACHE_DIR = theirs
