"""Find a MODFLOW 6 model's saved grid, flows and heads, or say which option is missing."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...case import Case
from ...case.headers import fold
from ...errors import InputError, not_installed, suggest

RERUN = "and run MODFLOW again"


@dataclass(frozen=True)
class Files:
    """`length`, `time` and `start` are the model's units and START_DATE_TIME, or empty. `control` is its
    output control, and `names` its name file."""

    names: Path
    control: Path
    grid: Path
    budget: Path
    heads: Path | None
    length: str
    time: str
    start: str
    periods: int


def _block(path: Path, name: str) -> list[list[str]]:
    """The words of each line of a block. flopy would parse every array too, which takes seconds."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Copy the whole MODFLOW folder.")
    rows: list[list[str]] | None = None
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            quoted = re.findall(
                r"""'([^']*)'|"([^"]*)"|([^\s,]+)""", re.split(r"(?:^|\s)(?:[#!]|//)", line)[0]
            )
            words = ["".join(parts) for parts in quoted]
            head = [word.lower() for word in words[:2]]
            if head == ["begin", name]:
                rows = []
            elif rows is not None and head[:1] == ["end"]:
                break
            elif rows is not None and words:
                rows.append(words)
            elif head[:1] == ["begin"] and name == "options":  # that block comes first if it is there
                break
    return rows or []


def _after(rows: list[list[str]], *keys: str) -> str:
    """The word that follows the `keys` at the start of a line, or nothing."""
    fitting = (row for row in rows if [word.lower() for word in row[: len(keys)]] == list(keys))
    return next((row[len(keys)] for row in fitting if len(row) > len(keys)), "")


def find_files(case: Case) -> Files:
    """`flow.path` is the simulation's folder, or its mfsim.nam."""
    given = case.resolve(case.flow.path)
    if not isinstance(given, Path):
        raise case.refuse("flow.path", "must name the folder of a MODFLOW 6 simulation.")
    folder = given.parent if given.is_file() else given

    def file(name: str) -> Path:
        """A model from Windows may spell its files' names in any letter case."""
        path = folder / name.replace("\\", "/")
        others = path.parent.iterdir() if path.parent.is_dir() and not path.exists() else ()
        return next((other for other in others if other.name.lower() == path.name.lower()), path)

    if not (simulation := file("mfsim.nam")).is_file():
        raise case.refuse(
            "flow.path",
            f"{folder} has no mfsim.nam. Name the folder of a MODFLOW 6 simulation that has been run.",
        )
    rows = [row for row in _block(simulation, "models") if row[0].lower() == "gwf6" and len(row) > 2]
    chosen = [row for row in rows if fold(row[2]) == fold(case.flow.model or row[2])]
    if len(chosen) != 1:
        hint = suggest(case.flow.model or "", [row[2] for row in rows])
        raise case.refuse("flow.model", f"must name one of the flow models in {simulation}. {hint}")
    packages = _block(names := file(chosen[0][1]), "packages")
    if not (layout := _after(packages, "dis6") or _after(packages, "disv6")):
        raise InputError(
            f"{names}: has neither DIS6 nor DISV6, and only those grids are read. Use one of them."
        )
    if not (name := _after(packages, "oc6")):
        raise InputError(f"{names}: has no OC6. Add one with BUDGET FILEOUT and SAVE BUDGET ALL, {RERUN}.")
    outputs, options = _block(control := file(name), "options"), _block(file(layout), "options")
    if not (budget := _after(outputs, "budget", "fileout")):
        raise InputError(f"{control}: saves no flows. Add BUDGET FILEOUT and SAVE BUDGET ALL, {RERUN}.")
    if ["nogrb"] in [[word.lower() for word in row] for row in options]:
        raise InputError(f"{file(layout)}: NOGRB keeps the grid from being saved. Remove it, {RERUN}.")
    heads, timing = _after(outputs, "head", "fileout"), file(_after(_block(simulation, "timing"), "tdis6"))
    grid = file(_after(options, "grb6", "fileout") or f"{layout}.grb")
    for path in (grid, file(budget)):
        if not path.is_file():
            raise InputError(f"{path}: no such file. Run MODFLOW 6 in {folder} first.")
    length, time = (
        unit.lower() * (unit.lower() not in ("unknown", "undefined"))
        for unit in (_after(options, "length_units"), _after(_block(timing, "options"), "time_units"))
    )
    start, periods = (
        _after(_block(timing, "options"), "start_date_time"),
        _after(_block(timing, "dimensions"), "nper"),
    )
    saved = grid, file(budget), file(heads) if heads else None
    return Files(names, control, *saved, length, time, start, int(periods) if periods.isdigit() else 1)


def flopy() -> Any:
    try:
        import flopy
    except ImportError:
        raise not_installed("Reading a MODFLOW model needs flopy.") from None
    return flopy


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """flopy fails on a damaged file in many ways, and prints and warns on the way."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path}: cut off, damaged or from another run ({' '.join(str(error).split()):.80}). Run MODFLOW "
            "again, to its normal end."
        ) from None
