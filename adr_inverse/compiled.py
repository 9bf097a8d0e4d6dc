"""Numba, for the recursions and the small inner loops that NumPy cannot vectorise."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from . import cache


@functools.cache
def _folder(package: Path) -> Path:
    """Named for all of the package's compiled code: Numba would keep a function when only another file, which
    it calls, has changed."""
    sources = [text for path in sorted(package.glob("*.py")) if b"@compiled" in (text := path.read_bytes())]
    version = hashlib.sha256(b"".join(sources)).hexdigest()[:12]
    return (package / "__pycache__" if os.access(package, os.W_OK) else cache.folder()) / f"numba-{version}"


class _Compiled:
    """Numba takes a quarter of a second and 50 MB to load, which a job that calls none of this is spared."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = functools.update_wrapper(self, function).__wrapped__

    @functools.cached_property
    def _dispatcher(self) -> Any:
        import numba

        theirs, flags = numba.config.CACHE_DIR, {"reassoc", "contract", "nsz"}
        numba.config.CACHE_DIR = str(_folder(Path(self._function.__code__.co_filename).parent))
        try:
            return numba.njit(self._function, cache=True, error_model="numpy", fastmath=flags)
        finally:
            numba.config.CACHE_DIR = theirs

    @property
    def _numba_type_(self) -> Any:
        """By which other compiled functions call it."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compiled at the first call, and kept on disk."""
    return cast(F, _Compiled(function))
