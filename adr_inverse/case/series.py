"""Tables along time: histories and flow logs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array, trapezoid_weights
from ..errors import InputError
from . import quantities
from .inputs import columns_of, velocities
from .reader import Reader, listed
from .tables import Table
from .times import read_ends, read_times, time_column

LONGEST_GAP = 3  # times a log's usual spacing
LOWEST_CODE = 99  # that weather buoys write for a missing speed
_COMPASS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"


@dataclass(frozen=True)
class History:
    """A function of time that is linear between `times`. It steps where one of them repeats."""

    times: Array
    values: Array

    def _pieces(self, nodes: Array) -> tuple[Array, Array, Array]:
        """Two Gauss points in each stretch on which both this and the nodes' hats are linear, with their
        weights and its values."""
        edges = np.union1d(nodes, self.times.clip(nodes[0], nodes[-1]))
        points = (edges[:-1, None] + np.diff(edges)[:, None] * (0.5 + np.array([-1, 1]) / 12**0.5)).ravel()
        return points, np.repeat(np.diff(edges) / 2, 2), np.interp(points, self.times, self.values)

    def at(self, nodes: Array) -> Array:
        """Values at the nodes that have this history's mass and mean time, and keep within its range.

        Sharing its mass among the nodes does that, but blurs. Interpolating and sharing only the remainder
        does not, but may overshoot. This is as much of the second as the range allows.
        """
        points, weights, exact = self._pieces(nodes)
        cell = np.clip(nodes.searchsorted(points) - 1, 0, len(nodes) - 2)
        later = (points - nodes[cell]) / np.diff(nodes)[cell]

        def shared(values: Array) -> Array:
            masses = np.bincount(
                np.r_[cell, cell + 1], np.r_[1 - later, later] * np.tile(weights * values, 2)
            )
            return masses / trapezoid_weights(nodes)

        sampled = np.interp(nodes, self.times, self.values)
        blurred, sharp = shared(exact), sampled + shared(exact - np.interp(points, nodes, sampled))
        low, high = min(exact.min(), sampled.min()), max(exact.max(), sampled.max())
        excess = (
            np.maximum(low - sharp, (sharp - high) - 0.05 * (high - low))
            - 1e-4 * (high - low)
            - 1e-12 * abs(high)
        )
        back = np.max(excess[excess > 0] / np.abs(sharp - blurred)[excess > 0], initial=0)
        return sharp + back * (blurred - sharp)

    def missed_by(self, nodes: Array) -> float:
        """The share of its mass that its values at the nodes put at other times."""
        points, weights, exact = self._pieces(nodes)
        error = exact - np.interp(points, nodes, self.at(nodes))
        return float(weights @ np.abs(error) / (2 * weights @ np.abs(exact - exact.min(initial=0)) or 1))


def read_history(reader: Reader, given: Any, key: str, kind: str | None, sheet: str | None = None) -> History:
    """From a number, a table (time, value), values at the nodes or a function of time."""
    nodes = reader.clock.nodes
    if callable(given):
        given = np.array([given(time) for time in nodes], dtype=float).ravel()
    if isinstance(given, float):
        return History(nodes, np.full(len(nodes), given))
    if isinstance(given, np.ndarray) and given.ndim == 1:
        if given.shape != nodes.shape or not np.isfinite(given).all():
            raise reader.case.refuse(key, f"needs a finite value at each of the {len(nodes)} time nodes.")
        return History(nodes, given.astype(float))
    table = reader.table(given, key, ["time", "value"], sheet)
    found = quantities.measures(reader, table, ["value"], kind if reader.case.units else key, np.inf)
    table.require(~found.below[:, 0], "value", "is a non-detect, but a history needs a number. Give one.")
    if not np.isnan(found.values).all() and {"end", "end date"} & table.rivals.keys() - {time_column(table)}:
        history = _periods(
            reader, table.take(filled := ~np.isnan(found.values[:, 0])), found.values[filled, 0]
        )
    else:
        times, values = _in_order(reader, table, found.values, None)
        # A dose need not list the time before and after it.
        _require_span(
            reader, table, -np.inf if values[0] == 0 else times[0], np.inf if values[-1] == 0 else times[-1]
        )
        history = History(times, values[:, 0])
    if history.values.any() and not history.at(nodes).any():
        reader.warn(table, f"its history is zero throughout the run ({reader.clock.span}).")
    return history


def _periods(reader: Reader, table: Table, values: Array) -> History:
    """Rows that each hold from their start to their end. Between them the history is zero."""
    starts = read_times(reader, table)
    ends, order = read_ends(reader, table, starts), np.argsort(starts, kind="stable")
    table.require(ends > starts, time_column(table), "has no end after it. Give one.")
    apart = np.r_[True, starts[order][1:] >= ends[order][:-1]][np.argsort(order)]
    table.require(apart, time_column(table), "lies in another row's period. Keep one of them.")
    times = np.column_stack([starts, starts, ends, ends])[order]
    return History(times.ravel(), np.outer(values[order], [0, 1, 1, 0]).ravel())


def logged(reader: Reader, table: Table, values: Array) -> tuple[Array, Array]:
    """The times and `values`, (rows, columns), of a log that spans the run with no long gap."""
    times, values = _in_order(reader, table, values, reader.case.flow.longest_gap or 0.0)
    _require_span(reader, table, times[0], times[-1])
    return times, values


def read_log(reader: Reader, dimension: int) -> tuple[Array, Array]:
    """A flow log's times and velocities."""
    flow = reader.case.flow
    table = reader.table(flow.path, "flow.path", ["time", "vx"], flow.sheet)
    return logged(reader, table, logged_velocities(reader, table, dimension))


def logged_velocities(reader: Reader, table: Table, dimension: int) -> Array:
    """(rows, dimension) with NaN in gaps, from components or from speed and direction."""
    if "vx" in table:
        return velocities(reader, table, columns_of(table, dimension, "v"), LOWEST_CODE)
    return _from_direction(reader, table, dimension)


def _from_direction(reader: Reader, table: Table, dimension: int) -> Array:
    """A wind's direction is where it comes from, clockwise from +y. A current's is where it goes."""
    if "direction" not in table or dimension == 1:
        raise InputError(
            f"{table.origin}: needs the column vx, or in 2D and 3D speed and direction. Add them."
        )
    header, speeds = table.header("direction"), table.text("speed")
    calm = (speeds.str.lower() == "calm") | (table.text(header).str.lower() == "calm")
    table = replace(table, cells=table.cells.assign(**{table.header("speed").text: speeds.mask(calm, "0")}))
    speed = velocities(reader, table, ["speed"], LOWEST_CODE)[:, 0]
    table.require(~(speed < 0), "speed", "is negative. Correct it.")
    points = {name: str(22.5 * at) for at, name in enumerate(_COMPASS.split())} | {"calm": "", "vrb": ""}
    text = table.text(header).str.lower().str.rstrip("° ").replace(points)
    plain = replace(table, cells=table.cells.assign(**{header.text: text}))
    degrees = quantities.measures(reader, plain, [header], None).values[:, 0]
    named = quantities.unit_column(table, header, "angle")
    unit = (
        header.unit
        if named is None or not table.owners[table.companions(header, "unit")[0]]
        else named.iloc[0]
    ).lower()
    degrees *= 180 / np.pi if unit.startswith("rad") else 10 if unit.startswith("10") else 1
    degrees[np.abs(degrees) > 720] = np.nan
    words = {*header.words.split(), unit, *table.header("speed").words.split()}
    towards = words & {"to", "towards", "current", "flow"} and "from" not in words
    angle = np.radians(np.where(speed == 0, 0, degrees) + (0 if towards else 180))
    upward = (
        velocities(reader, table, ["vz"], LOWEST_CODE)[:, 0]
        if dimension == 3 and "vz" in table
        else 0 * speed
    )
    return np.column_stack([speed * np.sin(angle), speed * np.cos(angle), upward])[:, :dimension]


def _in_order(reader: Reader, table: Table, values: Array, longest: float | None) -> tuple[Array, Array]:
    """The rows that have values, each once and in the order of time. A log's gaps may be `longest`, or by
    default a few rows or one time step; those of a history, for None, any length."""
    filled, clock = ~np.isnan(values).any(1), reader.clock
    if not filled.any():
        raise InputError(f"{table.origin}: no row has all of its values. Fill them in.")
    lines = table.cells.index.to_numpy()
    table, empty = table.take(filled), lines[~filled]
    starts = read_times(reader, table)
    rows = pd.DataFrame(values[filled], lines[filled]).assign(time=starts)
    if not np.isnan(ends := read_ends(reader, table, starts)).any():
        # A mean stands at the middle of its period, and the outer ones hold to the log's ends.
        outer = rows.iloc[[int(starts.argmin())]], rows.assign(time=ends).iloc[[int(ends.argmax())]]
        rows = pd.concat([outer[0], rows.assign(time=(starts + ends) / 2), outer[1]])
    if (again := rows.duplicated()).any():
        reader.warn(table, f"rows that repeat earlier ones count once: {listed(rows.index[again], '{}')}.")
    rows = rows[~again].iloc[:: -1 if rows["time"].iloc[0] > rows["time"].iloc[-1] else 1]
    rows = rows.sort_values("time", kind="stable")
    times, lines = rows.pop("time").to_numpy(), rows.index.to_numpy()
    steps = np.diff(times)
    within = np.diff(times.clip(clock.nodes[0], clock.nodes[-1]))
    # Rows at one time make a step. Many of them are several series.
    crowded = times[3:] == times[:-3] if longest is None else times[2:] == times[:-2]
    if crowded.any() or (longest is not None and len(times) > 8 and np.mean(steps == 0) > 0.4):
        row = lines[np.argmax(steps == 0) + 1]
        raise InputError(f"{table.origin}, row {row}: shares its time with other rows. Keep one series.")
    ends = np.sort(np.column_stack([lines[:-1], lines[1:]]))
    gaps = empty.searchsorted(ends[:, 0]) < empty.searchsorted(ends[:, 1])
    usual = float(np.median(steps[~gaps] if not gaps.all() else steps)) if len(steps) else 0.0
    if longest is not None and len(steps) >= 5 and np.mean(np.abs(steps - usual) < 0.4 * usual) > 0.7:
        gaps |= steps > 1.8 * usual  # rows are missing from a regular log
    elif longest is not None and len(steps) >= 5:
        gaps |= steps > 10 * np.quantile(steps, 0.75)
    if (found := np.flatnonzero(gaps & (within > 0))).size:
        spans = [f"{clock.label(times[at])} to {clock.label(times[at + 1])}" for at in found]
        allowed = np.inf if longest is None else longest or max(LONGEST_GAP * usual, np.diff(clock.nodes)[0])
        if within[found].max() > allowed + clock.slack:
            calm = " (0 for a calm)" * (reader.case.flow.kind == "log")
            raise InputError(
                f"{table.origin}, row {lines[found[within[found].argmax()]]}: a gap follows, from "
                f"{spans[within[found].argmax()]}. Fill it in{calm}, shorten [time], or have a "
                f"straight line bridge it with flow.longest_gap = {np.ceil(within[found].max()):g}."
            )
        reader.warn(table, f"straight lines bridge its gaps: {listed(spans, '{}')}.")
    return times, rows.to_numpy()


def _require_span(reader: Reader, table: Table, first: float, last: float) -> None:
    clock = reader.clock
    if first > clock.nodes[0] + clock.slack or last < clock.nodes[-1] - clock.slack:
        raise InputError(
            f"{table.origin}: its times do not span the run ({clock.span}). Add rows, or shorten [time]."
        )
