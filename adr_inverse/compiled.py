"""Numba, for the recursions and the small inner loops that NumPy cannot vectorise."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from . import cache


@functools.cache
def _folder(package: Path) -> Path:
    """Named for all of the package's compiled code: Numba would keep a function when only another file, which
    it calls, has changed."""
    sources = [text for path in sorted(package.glob("*.py")) if b"@compiled" in (text := path.read_bytes())]
    version = hashlib.sha256(b"".join(sources)).hexdigest()[:12]
    return (package / "__pycache__" if os.access(package, os.W_OK) else cache.folder()) / f"numba-{version}"


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compiled at the first call, and kept on disk."""
    theirs = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_folder(Path(function.__code__.co_filename).parent))
    try:
        return numba.njit(function, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    finally:
        numba.config.CACHE_DIR = theirs
