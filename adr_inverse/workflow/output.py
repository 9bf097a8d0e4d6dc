"""Write a job's files so that a failure, a kill or a second job never damages earlier results."""

import hashlib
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
type Manifest = dict[Path, set[str]]
RUN_FILES = (
    "sources.csv",
    "summary.json",
    "report.html",
    "posterior.nc",
    "fit.csv",
    "predictions.csv",
    "initial.csv",
    "location.csv",
    "search.csv",
    "fields",
)
ABANDONED_AFTER = 24 * 3600  # seconds
_DRAFT, _LOCK, _MANIFEST = ".adr-inverse-draft", ".adr-inverse-lock", ".adr-inverse-files"


class Output:
    """The folder `out`, in which a job owns the entries `names`, and this time writes all but the `spared`.

    It is checked before the long work.
    """

    def __init__(
        self,
        out: Folder,
        names: Iterable[str],
        inputs: Iterable[Path],
        team: Team,
        spared: Iterable[str] = (),
    ) -> None:
        self.folder, self.names, self.team = None if out is None else Path(out), tuple(names), team
        if self.folder is not None:
            team.first(lambda: self._check(list(inputs), set(spared)))

    def _check(self, inputs: list[Path], spared: set[str]) -> None:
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
        wanted = [
            path
            for name in sorted(set(self.names) - spared)
            for path in (self.folder / name, *self._inside(name))
        ]
        self._require_own([path.relative_to(self.folder) for path in wanted], _listed(self.folder))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / _LOCK).touch()
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(
                f"{self.folder}: cannot be written ({error.strerror}). Choose another --out folder."
            ) from None

    def _inside(self, name: str) -> list[Path]:
        """What a job may replace in the folder `name`."""
        assert self.folder is not None
        patterns = ("fields.pvd", "fields-????.vtu", "initial.vtu", *RUN_FILES)
        return [path for pattern in patterns for path in (self.folder / name).glob(pattern)]

    def _require_own(self, paths: Iterable[Path], listed: Manifest) -> None:
        assert self.folder is not None
        for path in paths:
            if (self.folder / path).is_file() and not _is_own(self.folder, path, listed):
                problem = (
                    "was changed after it was written" if path in listed else "is not from an earlier job"
                )
                raise InputError(
                    f"{self.folder / path}: {problem}, and would be overwritten. Move it, or choose another "
                    "--out folder."
                )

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
                listed = _listed(folder)
                self._require_own(fresh, listed)
                # Files of an earlier run that this one does not renew would pass for its own.
                stale = {path for path in listed.keys() - fresh if path.parts[0] in self.names}
                stale = {
                    path for path in stale if (folder / path).is_file() and _is_own(folder, path, listed)
                }
                # The old digest stays too, in case a kill comes between this list and its files.
                for path in fresh:
                    listed[path] = {digest(own / path) for own in (draft, folder) if (own / path).is_file()}
                lines = (
                    f"{path}\t{' '.join(sorted(own))}"
                    for path, own in sorted(listed.items())
                    if path not in stale
                )
                (draft / _MANIFEST).write_text("\n".join(lines))
                for path in fresh:  # this may need room, so it comes before the first swap
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with _undisturbed():
                    for path in (Path(_MANIFEST), *fresh):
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


def _listed(folder: Path) -> Manifest:
    """The files that jobs wrote here. The first release listed them without digests."""
    text = (folder / _MANIFEST).read_text(errors="replace") if os.path.isfile(folder / _MANIFEST) else ""
    entries = (line.partition("\t") for line in text.splitlines())
    return {
        Path(name): set(own.split())
        for name, _, own in entries
        if Path(name).parts and ".." not in Path(name).parts
    }


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_own(folder: Path, path: Path, listed: Manifest) -> bool:
    return path in listed and (not listed[path] or digest(folder / path) in listed[path])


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
