"""Compile forms into a cache that survives a kill, a damaged file and two jobs at once."""

import atexit
import functools
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from dolfinx import fem, jit

from .. import cache
from ..errors import SolverError
from ..locking import exclusive
from ..parallel import Team

# The compiler is looked for on PATH, which lacks the environment when that is not activated.
os.environ["PATH"] = os.environ.get("PATH", "") + os.pathsep + str(Path(sys.executable).parent)
_verified: set[Path] = set()
_built: set[tuple[Path, str]] = set()


@functools.cache
def _forms_folder(home: Path) -> Path:
    """Forms are shared only under a lock. Without one, each process compiles its own."""
    with exclusive(home / "forms.lock") as held:
        if not held:
            home = Path(tempfile.mkdtemp(prefix="adr-inverse-"))
            atexit.register(shutil.rmtree, home, ignore_errors=True)
    return home / "forms"


def compile_form(form: Any, team: Team) -> Any:
    folder, alone = _forms_folder(cache.folder()), team.alone().comm
    options = {"cache_dir": folder}

    def build(_: int) -> None:
        if (key := (folder, form.signature())) in _built and folder.exists():
            return
        # The system frees this lock when its holder dies, so an unfinished entry found under it is stale.
        with exclusive(folder.with_suffix(".lock")):
            for source in set(folder.glob("*.c")) - _verified:
                if not _seal(source).exists() or _seal(source).read_bytes() != _checksum(source):
                    for part in folder.glob(f"{source.stem}.*"):
                        part.unlink()
            try:
                jit.ffcx_jit(alone, form, {"scalar_type": np.float64}, options)
            except Exception as error:
                raise SolverError(
                    f"A form could not be compiled in {folder}. Check gcc and the free space there. "
                    f"{error!s:.200}"
                ) from None
            for source in set(folder.glob("*.c")) - _verified:
                if not _seal(source).exists():
                    _seal(source).write_bytes(_checksum(source))
                _verified.add(source)
        _built.add(key)

    # Each rank makes sure, since the ranks of a cluster need not share the cache.
    team.spread(build, range(team.size))
    return fem.form(form, dtype=np.float64, jit_options=options, jit_comm=alone)


def _seal(source: Path) -> Path:
    return source.with_suffix(".seal")


def _checksum(source: Path) -> bytes:
    """Loading a damaged library would crash the process, so it is checked first."""
    library = b"".join(path.read_bytes() for path in source.parent.glob(f"{source.stem}.*.so"))
    return f"{source.with_suffix('.c.cached').exists()} {zlib.crc32(library)}".encode()
