"""Compile forms into a cache that survives a kill, a damaged file and two jobs at once."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from dolfinx import fem
from filelock import FileLock

from .. import cache
from ..errors import SolverError
from ..parallel import Team
from ..progress import log

# The compiler is looked for on PATH, which lacks the environment when that is not activated.
os.environ["PATH"] = os.environ.get("PATH", "") + os.pathsep + str(Path(sys.executable).parent)


def compile_form(form: Any, team: Team) -> Any:
    folder = cache.folder() / "forms"
    alone = team.alone().comm

    def build() -> Any:
        from dolfinx import jit

        return jit.ffcx_jit(alone, form, {"scalar_type": "float64"}, {"cache_dir": folder})

    def build_safely() -> None:
        # The system frees this lock when its holder dies, so an unfinished entry found under it is stale.
        with FileLock(folder.with_suffix(".lock")):
            if not all(map(_finished, folder.glob("*.c"))):
                shutil.rmtree(folder, ignore_errors=True)
            try:
                build()
            except Exception:
                log.debug("Compiling again in an empty cache", exc_info=True)
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    build()
                except Exception as error:
                    raise SolverError(
                        f"A form could not be compiled in {folder}: {error}. Check gcc and the disk."
                    ) from None
            for source in folder.glob("*.c"):
                if not source.with_suffix(".size").exists():
                    source.with_suffix(".size").write_text(_library_size(source))

    # Each rank makes sure, since the ranks of a cluster need not share the cache.
    team.spread(lambda _: build_safely(), range(team.size))
    return fem.form(form, jit_options={"cache_dir": folder}, jit_comm=alone)


def _library_size(source: Path) -> str:
    return str([library.stat().st_size for library in source.parent.glob(f"{source.stem}*.so")])


def _finished(source: Path) -> bool:
    """Loading a cut-off library would crash the process, so each one's size is kept beside it."""
    note = source.with_suffix(".size")
    return (
        source.with_suffix(".c.cached").exists()
        and note.exists()
        and note.read_bytes() == _library_size(source).encode()
    )
