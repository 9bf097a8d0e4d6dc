"""Write a job's files so that a failure, a kill or a second job never damages earlier results."""

import os
import shutil
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError
from ..locking import exclusive
from ..parallel import Team
from ..progress import stage

type Folder = str | os.PathLike[str] | None
RUN_FILES = (
    "sources.csv",
    "summary.json",
    "report.html",
    "posterior.nc",
    "fit.csv",
    "predictions.csv",
    "initial.csv",
    "location.csv",
    "fields",
)
ABANDONED_AFTER = 24 * 3600  # seconds
_DRAFT, _LOCK, _MANIFEST = ".adr-inverse-draft", ".adr-inverse-lock", ".adr-inverse-files"


class Output:
    """The folder `out`, in which a job owns the entries `names`. It is checked before the long work."""

    def __init__(self, out: Folder, names: Iterable[str], inputs: Iterable[Path], team: Team) -> None:
        self.folder, self.names, self.team = None if out is None else Path(out), tuple(names), team
        if self.folder is not None:
            team.first(lambda: self._check(list(inputs)))

    def _check(self, inputs: list[Path]) -> None:
        assert self.folder is not None
        for name in self.names:
            target = self.folder / name
            if os.path.exists(target) and target.is_dir() == (target.suffix[1:].isalpha()):
                raise InputError(
                    f"{target}: is in the way of an output. Move it, or choose another --out folder."
                )
            for path in inputs:
                if os.path.exists(target) and (
                    target.samefile(path) or target.resolve() in path.resolve().parents
                ):
                    raise InputError(
                        f"{target}: this output would overwrite the input {path}. "
                        "Choose another --out folder."
                    )
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / _LOCK).touch()
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(
                f"{self.folder}: cannot be written ({error.strerror}). Choose another --out folder."
            ) from None

    def write(self, writer: Callable[[Path], None]) -> None:
        if self.folder is not None:
            with stage(f"Writing {self.folder}"):
                self.team.first(lambda: self._write(writer))

    def _write(self, writer: Callable[[Path], None]) -> None:
        assert self.folder is not None
        # A draft of its own keeps this job's files whole even where there is no lock.
        folder, draft = self.folder, self.folder / f"{_DRAFT}-{uuid.uuid4().hex}"
        with exclusive(folder / _LOCK) as alone:
            for other in folder.glob(f"{_DRAFT}*"):
                with suppress(OSError):
                    if alone or time.time() - other.stat().st_mtime > ABANDONED_AFTER:
                        shutil.rmtree(other)  # a killed job's
            try:
                draft.mkdir()
                writer(draft)
                fresh = [path.relative_to(draft) for path in draft.rglob("*") if path.is_file()]
                listed = (
                    (folder / _MANIFEST).read_text(errors="replace").splitlines()
                    if (folder / _MANIFEST).exists()
                    else []
                )
                # Files of an earlier run that this one does not renew would pass for its own.
                earlier = {Path(line) for line in listed if Path(line).parts and ".." not in Path(line).parts}
                stale = {path for path in earlier if path.parts[0] in self.names} - set(fresh)
                (draft / _MANIFEST).write_text("\n".join(sorted(map(str, (earlier - stale) | set(fresh)))))
                for path in fresh:  # this may need room, so it comes before the first swap
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with _undisturbed():
                    for path in (*fresh, Path(_MANIFEST)):
                        os.replace(draft / path, folder / path)
                    for path in stale:
                        (folder / path).unlink(missing_ok=True)
            except OSError as error:
                raise OSError(
                    f"{folder}: the results could not be written ({error.strerror or error}). "
                    "Earlier ones are untouched."
                ) from None
            finally:
                shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Put off Ctrl-C and termination for the moment in which the files are swapped."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    caught: list[int] = []
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for received in caught:
            signal.raise_signal(received)
