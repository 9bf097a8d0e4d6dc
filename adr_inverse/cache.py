"""Results of PDE work on disk, keyed by the content of everything that they depend on."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array

LARGEST_ENTRY = 1 << 30
LARGEST_TOTAL = 4 << 30


def folder() -> Path:
    """The user's cache folder, or a private temporary one when that cannot be written."""
    home = Path(os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "adr-inverse"
    spare = Path(tempfile.gettempdir()) / f"adr-inverse-{os.getuid()}"
    for path in (Path(os.getenv("ADR_INVERSE_CACHE") or home), spare):
        with contextlib.suppress(OSError):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Compiled forms are loaded from here, so another user's folder will not do.
            if os.access(path, os.W_OK) and path.stat().st_uid == os.getuid():
                return path
    raise OSError(f"No cache folder can be written (tried {home}). Set ADR_INVERSE_CACHE to one.")


def fingerprint(*parts: Any) -> str | None:
    """A hash of nested plain values and arrays. None if they hold a function, whose content is unknown."""
    digest = hashlib.sha256(_code_hash())
    pending = list(parts)
    while pending:
        part = pending.pop()
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode() + np.ascontiguousarray(part).tobytes())
        elif isinstance(part, Mapping):
            pending.append(list(part.items()))
        elif isinstance(part, list | tuple):
            digest.update(b"[%d" % len(part))
            pending.extend(part)
        elif callable(part):
            return None
        elif hasattr(part, "__dict__"):
            pending.append(vars(part))
        else:
            digest.update(repr(part).encode() + b";")
    return digest.hexdigest()


@functools.cache
def _code_hash() -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def load(key: str) -> dict[str, Array] | None:
    """The arrays stored under `key`. A damaged entry fails its checksums and counts as missing."""
    path = folder() / f"{key}.npz"
    try:
        with path.open("rb") as file, np.load(file) as stored:
            if stored.zip.testzip():  # NumPy stops reading, and so checking, where a damaged header says
                return None
            arrays = dict(stored)
        path.touch()
    except Exception:  # a damaged archive fails in many ways
        return None
    return arrays


def store(key: str, arrays: dict[str, Any]) -> None:
    """Keep `arrays` if there is room, and drop the entries unused for longest. A full disk is no error."""
    if sum(array.nbytes for array in arrays.values()) > LARGEST_ENTRY:
        return
    with contextlib.suppress(OSError), tempfile.NamedTemporaryFile(dir=folder(), suffix=".npz") as draft:
        np.savez(draft, **arrays)
        draft.flush()
        os.replace(draft.name, folder() / f"{key}.npz")
        total = 0
        for path in sorted(folder().glob("*.npz"), key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > LARGEST_TOTAL:
                path.unlink()
