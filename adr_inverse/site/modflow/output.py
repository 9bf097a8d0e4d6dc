"""MODFLOW's binary output as arrays in the case's units. A node is a cell of its grid, layer by layer."""

import datetime
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...arrays import Array
from ...case.headers import fold
from ...case.reader import Reader, listed
from ...case.units import factor
from ...errors import InputError
from .files import RERUN, Files, flopy, reading

MOST_CELL_STEPS = 4e7
MOST_UNSAVED = 0.02  # of the water that joins and leaves: a larger imbalance is no error of MODFLOW's solver
PUMPS = ("WEL", "MAW")
CONDUITS = ("MAW", "SFR", "LAK")


@dataclass(frozen=True)
class Grid:
    """Each column has `counts` of the `corners`, which are places among the `vertices`, in map coordinates.

    `levels` are (layers + 1, columns), from the top. Each connection joins the nodes `first` < `second`, and
    is saved at `places`. `domain` is IDOMAIN, and a `convertible` node may be partly dry.
    """

    shape: tuple[int, ...]
    vertices: Array
    corners: Array
    counts: Array
    levels: Array
    domain: Array
    convertible: Array
    first: Array
    second: Array
    places: Array


@dataclass(frozen=True)
class Periods:
    """Flows that hold until each of `ends`, in volumes per time, with a row for each end.

    `across` is by connection, from its first node, and the rest by node. `saturated` is the thickness under
    the water table. `pumped` marks the nodes of pumping wells, and `packages` names all that the model has.
    """

    ends: Array
    across: Array
    joining: dict[str, Array]
    leaving: Array
    storing: Array
    saturated: Array
    pumped: Array
    packages: tuple[str, ...]


@dataclass(frozen=True)
class _Step:
    """One row of `Periods`, in the model's units. `conduits` are packages that join cells to each other."""

    across: Array
    joining: dict[str, Array]
    leaving: Array
    storing: Array
    pumped: Array
    conduits: set[str]


def _unit(reader: Reader, own: str, kind: str) -> float:
    """The case's units of length or time in one of the model's."""
    case = reader.case
    wanted = case.units.labels[kind] if case.units else "s" * bool(kind == "time" and reader.clock.epoch)
    if wanted and not own and not case.units:
        raise case.refuse(
            "flow.path",
            "the MODFLOW model has no TIME_UNITS, and date-times need them. State them in [units].",
        )
    if wanted and not own:
        reader.notes.append(f"The MODFLOW model names no unit of {kind}, so it is taken to be {wanted}.")
    return (wanted and own and factor(own, wanted)) or 1.0


def read_grid(reader: Reader, files: Files) -> Grid:
    library, unit = flopy(), _unit(reader, files.length, "length")
    with reading(files.grid):
        saved = library.mf6.utils.MfGrdFile(str(files.grid))
        shape = tuple(map(int, saved.shape))
        if saved.grid_type == "DIS":
            x, y = np.r_[0, saved.delr.cumsum()], saved.delc.sum() - np.r_[0, saved.delc.cumsum()]
            vertices = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
            upper_left = np.arange(len(vertices)).reshape(len(y), -1)[:-1, :-1].reshape(-1, 1)
            corners, counts = (
                (upper_left + np.array([0, 1, len(x) + 1, len(x)])).ravel(),
                np.full(len(upper_left), 4),
            )
        else:
            vertices, corners, counts = saved.verts, saved.javert, np.diff(saved.iavert)
        angle = np.radians(saved.angrot)
        turned = vertices @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        first = np.repeat(np.arange(len(saved.ia) - 1), np.diff(saved.ia))
        places = np.flatnonzero(saved.ja > first)
        return Grid(
            shape,
            unit * (turned + np.array([saved.xorigin, saved.yorigin])),
            corners,
            counts,
            unit * np.r_[saved.top.ravel(), saved.bot.ravel()].reshape(shape[0] + 1, -1),
            saved.idomain.ravel(),
            saved._datadict["ICELLTYPE"].ravel() != 0,
            first[places],
            saved.ja[places].astype(int),
            places,
        )


def read_periods(reader: Reader, files: Files, grid: Grid) -> Periods:
    """Each saved step's flows hold since the one before. A flow that never changes has one row."""
    library, length = flopy(), _unit(reader, files.length, "length")
    time = _unit(reader, files.time, "time")
    control, clock, start = files.control.name, reader.clock, _start(reader, files)
    if not files.budget.stat().st_size:
        remedy = f"Add SAVE_FLOWS to the options of {files.names.name} and SAVE BUDGET ALL to {control}"
        raise InputError(f"{files.budget}: is empty. {remedy}, {RERUN}.")
    with reading(files.budget), library.utils.CellBudgetFile(str(files.budget), precision="double") as budget:
        headers = budget.headers.reset_index(drop=True)
        if missing := sorted(set(range(1, files.periods + 1)) - set(headers["kper"])):
            remedy = f"Let SAVE BUDGET hold for every period in {control}, and run MODFLOW to its normal end."
            raise InputError(f"{files.budget}: has no flows for stress period {missing[0]}. {remedy}")
        saved = headers.drop_duplicates("totim")
        # A period's last saved step holds until the next period begins.
        following = (saved["totim"] - saved["pertim"]).shift(-1)
        ends = start + time * np.fmax(saved["totim"], following).to_numpy()
        first, last = clock.nodes[[0, -1]] + 1e-6 * np.ptp(clock.nodes) * np.array([1, -1])
        # Outside the model's own time, only a flow that never changes is known.
        within = start <= first and last <= ends[-1]
        wanted = slice(ends.searchsorted(first), ends.searchsorted(last) + 1) if within else slice(None)
        times = saved["totim"].to_numpy()[wanted]
        if len(times) * len(grid.domain) > MOST_CELL_STEPS:
            raise InputError(
                f"{files.budget}: {len(times):,} saved steps of {len(grid.domain):,} cells are too many. "
                f"Save fewer, with FREQUENCY in {control}, or shorten [time]."
            )
        steps = [_step(files, grid, budget, headers[headers["totim"] == moment]) for moment in times]
    rate, none = length**3 / time, np.zeros(len(grid.domain))
    names = dict.fromkeys(name for step in steps for name in step.joining)
    packages = headers["paknam2"][~headers["text"].str.startswith("DATA-")]
    periods = Periods(
        ends=ends[wanted],
        across=rate * np.array([step.across for step in steps]),
        joining={name: rate * np.array([step.joining.get(name, none) for step in steps]) for name in names},
        leaving=rate * np.array([step.leaving for step in steps]),
        storing=rate * np.array([step.storing for step in steps]),
        saturated=_saturated(files, grid, times, length),
        pumped=np.any([step.pumped for step in steps], axis=0),
        packages=tuple(fold(name) for name in packages.unique() if name),
    )
    if conduits := sorted(set().union(*(step.conduits for step in steps))):
        reader.warnings.append(
            f"Water enters {listed(conduits)} from some cells and returns to others. It takes its solute "
            "along, but returns clean. If the plume passes that way, sensors beyond it read more than the "
            "model says."
        )
    spans = np.diff(ends, prepend=start)[wanted] / (time * saved["delt"].to_numpy()[wanted])
    if ((spans > 1.01) & periods.storing.any(1)).any():
        reader.warnings.append(
            "The MODFLOW model is transient, but skips steps in saving. Each saved flow stands for those "
            "before it, which can move a plume's peaks by tens of per cent. Use SAVE BUDGET ALL and SAVE "
            f"HEAD ALL in {control}."
        )
    changes = np.ptp(periods.across, axis=0).max(initial=0), np.abs(periods.storing).max()
    if max(changes) <= 1e-6 * np.abs(periods.across).max(initial=0):
        rows = {
            key: getattr(periods, key)[-1:] for key in ("ends", "across", "leaving", "storing", "saturated")
        }
        return replace(periods, joining={name: own[-1:] for name, own in periods.joining.items()}, **rows)
    if np.isnan(start):
        raise reader.case.refuse(
            "flow.start", "is missing, and the MODFLOW model has no START_DATE_TIME in ISO form. Give one."
        )
    if not within:
        raise reader.case.refuse(
            "time",
            f"the run ({clock.span}) does not lie within the MODFLOW model's ({clock.label(start)} to "
            f"{clock.label(ends[-1])}), whose flow changes. Shorten it, or set flow.start.",
        )
    return periods


def _start(reader: Reader, files: Files) -> float:
    """When the simulation starts on the run's clock, or NaN if nothing says."""
    case, clock = reader.case, reader.clock
    if case.flow.start is not None:
        return clock.number(case.flow.start, f"{case.file or 'case'}: flow.start")
    if not clock.epoch:
        return 0.0
    try:
        start = datetime.datetime.fromisoformat(files.start.upper())
    except ValueError:
        return np.nan
    return clock.number(start if clock.zone else start.replace(tzinfo=None), "START_DATE_TIME")


def _step(files: Files, grid: Grid, budget: Any, headers: pd.DataFrame) -> _Step:
    count = len(grid.domain)
    across, joining, conduits = None, dict[str, Array](), set()
    leaving, storing, pumped = np.zeros(count), np.zeros(count), np.zeros(count, dtype=bool)
    for index, text, package in zip(headers.index, headers["text"], headers["paknam2"], strict=True):
        if text.startswith("DATA-"):
            continue
        record = budget.get_record(int(index))
        if record.dtype.names:
            nodes, rates = record["node"] - 1, record["q"]
            leaving += np.bincount(nodes, np.maximum(-rates, 0), count)
            pumped[nodes[rates < 0]] |= text.startswith(PUMPS)
            if (rates > 0).any():
                name = fold(package or text)
                joining[name] = joining.get(name, 0) + np.bincount(nodes, np.maximum(rates, 0), count)
                # Each well is a conduit of its own, but a stream's reaches are joined.
                parts = record["node2"] * (text == "MAW")
                if text in CONDUITS and np.isin(parts[rates > 0], parts[rates < 0]).any():
                    conduits.add(name)
        elif text == "FLOW-JA-FACE":
            across = -record.ravel()[grid.places]
        else:
            storing -= record.ravel()
    remedy = f"Add SAVE_FLOWS to the options of {files.names.name}, {RERUN}."
    if across is None:
        raise InputError(f"{files.budget}: has no flows between cells. {remedy}")
    outflow = np.bincount(grid.first, across, count) - np.bincount(grid.second, across, count)
    unsaved = np.abs(outflow + leaving + storing - sum(joining.values()))
    if unsaved.sum() > MOST_UNSAVED * np.abs(outflow).sum() + 1e-9 * np.abs(across).sum() > 1e-30:
        cell = ", ".join(str(index + 1) for index in np.unravel_index(unsaved.argmax(), grid.shape))
        raise InputError(
            f"{files.budget}: its flows do not balance, most in the cell ({cell}). A package's may be "
            f"missing. {remedy} Otherwise tighten its solver."
        )
    return _Step(across, joining, leaving, storing, pumped, conduits)


def _saturated(files: Files, grid: Grid, times: Array, length: float) -> Array:
    tops, bottoms = grid.levels[:-1].ravel(), grid.levels[1:].ravel()
    whole = np.tile((tops - bottoms) * (grid.domain > 0), (len(times), 1))
    if not grid.convertible[grid.domain > 0].any():
        return whole
    remedy = f"Add HEAD FILEOUT to {files.control.name}, save heads whenever the budget is saved, {RERUN}."
    if files.heads is None or not files.heads.is_file() or not files.heads.stat().st_size:
        raise InputError(f"{files.control}: saves no heads, which the water table needs. {remedy}")
    with reading(files.heads), flopy().utils.HeadFile(str(files.heads), precision="double") as saved:
        known = np.array(saved.get_times())
        nearest = known[np.abs(known - times[:, None]).argmin(1)]
        if not np.allclose(nearest, times, rtol=1e-9):
            raise InputError(f"{files.heads}: lacks some steps at which the budget is saved. {remedy}")
        heads = length * np.array([saved.get_data(totim=time).ravel() for time in nearest])
        return np.where(grid.convertible, np.clip(heads - bottoms, 0, whole), whole)
