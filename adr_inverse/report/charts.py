"""Figures along time or along a count: histories, fit, predictions, spectrum, trade-off and gain."""

import itertools

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..arrays import Array
from ..case.clock import Clock
from ..results import Results
from .canvas import (
    BLUE,
    COLOURS,
    DASHES,
    GREY,
    INK,
    MOST_POINTS,
    RED,
    SOLID,
    band,
    legend,
    log_axis,
    on_axis,
    panels,
    reach,
    short,
    time_axis,
    titled,
    truth,
)
from .tables import of_first_method

MOST_PANELS = 12
SMALL_MARGINS = (0.65, 0.45, 0.25, 0.25)
RESIDUAL_REACH = 5.0


def history(rows: pd.DataFrame, clock: Clock, unconstrained: list[tuple[float, float]]) -> Figure:
    """One source under one method."""
    figure, (axes,) = panels(1, height=2.6, margins=(0.85, 0.5, 0.25, 0.15), header=0.2)
    times = on_axis(clock, rows["time"])
    band(axes, times, rows, BLUE, "mean, in its 95% band")
    truth(axes, times, rows)
    for period in unconstrained:
        start, end = on_axis(clock, period)
        axes.axvspan(start, end, color=SOLID, alpha=0.45, lw=0, zorder=0, label="the readings say little")
    axes.set_ylabel(titled("history", rows))
    time_axis(axes, clock)
    legend(figure)
    return figure


def methods(results: Results) -> Figure:
    """Each source's mean and band under every method, and a close-up where one dwarfs the first method."""
    views: list[tuple[str, pd.DataFrame, tuple[float, float] | None]] = []
    for name, table in itertools.islice(results.sources.groupby("source", sort=False), MOST_PANELS):
        views.append((short(name), table, None))
        close = reach(of_first_method(results, table))
        if np.ptp(reach(table)) > 3 * np.ptp(close) > 0:
            views.append((f"{short(name)}, close up", table, close))
    figure, sheets = panels(len(views), 2, header=0.25)
    for axes, (title, table, limits) in zip(sheets, views, strict=True):
        for colour, dash, (method, rows) in zip(
            itertools.cycle(COLOURS), itertools.cycle(DASHES), table.groupby("method", sort=False)
        ):
            times = on_axis(results.clock, rows["time"])
            band(axes, times, rows, colour, str(method), opacity=0.11, ls=dash)
        truth(axes, times, rows)
        axes.set(title=title, ylim=limits, ylabel=titled("", table))
        time_axis(axes, results.clock)
    legend(figure, 7)
    return figure


def shown_series(results: Results) -> list[tuple[str, pd.DataFrame]]:
    """The readings of each sensor that has several. When there are too many, those that fit worst."""
    counts = results.fit["sensor"].value_counts(sort=False)
    names = list(counts.index[counts > 1])
    if len(names) > MOST_PANELS:
        misfit = dict(zip(results.sensors["sensor"], results.sensors["rms"], strict=True))
        worst = set(sorted(names, key=lambda name: -misfit.get(name, 0))[:MOST_PANELS])
        names = [name for name in names if name in worst]
    rows = results.fit[results.fit["sensor"].isin(names)]
    return [(str(name), part.sort_values("time")) for name, part in rows.groupby("sensor", sort=False)]


def _small_multiples(count: int) -> tuple[Figure, list[Axes]]:
    columns = count if count <= 3 else 2 if count == 4 else 3 if count in (5, 6, 9) else 4
    return panels(count, columns, 2.2 if count <= 2 else 1.35, margins=SMALL_MARGINS, header=0.25)


def fit(series: list[tuple[str, pd.DataFrame]], clock: Clock) -> Figure:
    """Readings and fitted values, with a panel for each sensor."""
    figure, sheets = _small_multiples(len(series))
    for index, (axes, (name, rows)) in enumerate(zip(sheets, series, strict=True)):
        times, dense = on_axis(clock, rows["time"]), len(rows) * len(series) > MOST_POINTS
        size = 1.5 if len(rows) > 500 else 5
        axes.plot(
            times,
            rows["value"].to_numpy(),
            ".",
            color=GREY,
            ms=size,
            mew=0,
            label="reading",
            rasterized=dense,
        )
        axes.plot(times, rows["fitted"].to_numpy(), color=BLUE, label="fitted")
        axes.set_title(titled(short(name, 24), rows))
        time_axis(axes, clock, label=index == len(series) - 1)
    legend(figure)
    return figure


def residuals(series: list[tuple[str, pd.DataFrame]], clock: Clock) -> Figure:
    """A strip for each sensor. Residuals too large for their strip are marked at its edge."""
    pitch = 2 * RESIDUAL_REACH + 1
    figure, (axes,) = panels(1, height=0.45 * len(series) + 0.4, margins=(1.4, 0.5, 0.25, 0.1), header=0.25)
    levels = -pitch * np.arange(len(series))
    rows = pd.concat([part for _, part in series])
    times, values = on_axis(clock, rows["time"]), rows["residual"].to_numpy()
    heights = np.repeat(levels, [len(part) for _, part in series]) + values.clip(
        -RESIDUAL_REACH, RESIDUAL_REACH
    )
    start, end = on_axis(clock, clock.nodes[[0, -1]])
    axes.barh(levels, end - start, 4, start, color=BLUE, alpha=0.13, lw=0, label="± 2 sd of the noise")
    dense, far = len(rows) > MOST_POINTS, np.abs(values) > RESIDUAL_REACH
    size = 1.5 if len(rows) > 1000 * len(series) else 5
    axes.plot(times[~far], heights[~far], ".", color=INK, ms=size, mew=0, label="residual", rasterized=dense)
    if far.any():
        label = f"beyond {RESIDUAL_REACH:g} sd"
        axes.plot(times[far], heights[far], "x", color=RED, ms=3.5, label=label, rasterized=dense)
    axes.set_yticks(levels, [short(name, 16) for name, _ in series])
    axes.set_ylim(levels[-1] - pitch / 2, pitch / 2)
    time_axis(axes, clock)
    legend(figure)
    return figure


def parity(rows: pd.DataFrame) -> Figure:
    """Every reading against its fitted value, which suits sensors with no series to draw."""
    figure, (left, right) = panels(2, 2)
    fitted, dense = rows["fitted"].to_numpy(), len(rows) > MOST_POINTS
    size = 1.5 if dense else 6
    left.plot(fitted, rows["value"].to_numpy(), ".", color=INK, ms=size, mew=0, rasterized=dense)
    left.axline((fitted[0], fitted[0]), slope=1, color=BLUE, lw=1)
    left.set(xlabel=titled("fitted", rows), ylabel=titled("reading", rows))
    right.axhspan(-2, 2, color=BLUE, alpha=0.13, lw=0)
    right.plot(fitted, rows["residual"].to_numpy(), ".", color=INK, ms=size, mew=0, rasterized=dense)
    right.set(xlabel=titled("fitted", rows), ylabel="residual, in sd of the noise")
    return figure


def predictions(table: pd.DataFrame, clock: Clock) -> Figure:
    """The concentration at the first few places."""
    places = list(itertools.islice(table.groupby("sensor", sort=False), MOST_PANELS))
    figure, sheets = _small_multiples(len(places))
    for index, (axes, (name, rows)) in enumerate(zip(sheets, places, strict=True)):
        rows = rows.sort_values("time")
        times = on_axis(clock, rows["time"])
        band(axes, times, rows, BLUE, "mean, in its 95% band", marker="o" if len(rows) < 10 else "", ms=4)
        if len(rows) < 10:
            axes.vlines(times, rows["lower"], rows["upper"], color=BLUE, clip_on=False)
        axes.set_title(titled(short(name, 24), rows))
        time_axis(axes, clock, label=index == len(places) - 1)
    legend(figure)
    return figure


def spectrum(ratios: Array) -> Figure:
    """Above one, the readings say more about a direction than the prior does."""
    figure, (axes,) = panels(1, height=1.9, margins=(0.85, 0.5, 0.25, 0.1), header=0.25)
    ratios = ratios[ratios > 0]
    axes.plot(np.arange(1, len(ratios) + 1), ratios, color=BLUE, marker="." if len(ratios) < 100 else "")
    axes.axhline(1, color=GREY, ls="--", lw=1, label="readings and prior weigh the same")
    axes.set(xlabel="direction", ylabel="signal-to-noise ratio")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True))
    log_axis(axes)
    legend(figure)
    return figure


def trade_off(table: pd.DataFrame) -> Figure:
    """What removing more directions gains in bias, and what it costs."""
    figure, (left, right) = panels(2, 2, 2.0, header=0.25)
    left.plot(table["directions"], table["bias"], color=RED, label="bias left")
    left.plot(table["directions"], table["sd"], color=BLUE, label="posterior sd")
    positive = table[["bias", "sd"]].to_numpy()
    if (table["sd"] > 0).all() and np.isfinite(positive).all():
        left.set_ylim(table["sd"].min() / 100, 2 * positive.max())
        log_axis(left)
    right.plot(table["directions"], table["information_lost"], color=INK)
    right.set_ylabel("information lost")
    for axes in (left, right):
        for directions in table["directions"][table["chosen"].astype(bool)]:
            axes.axvline(directions, color=GREY, ls="--", lw=1, label="chosen")
        axes.set_xlabel("directions removed")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    legend(figure)
    return figure


def gain(values: Array) -> Figure:
    """A design's criterion before any sensor is added and after each, and the fall that each brings."""
    figure, (left, right) = panels(2, 2, 2.0)
    counts = np.arange(len(values))
    left.plot(counts, values, "o-", color=BLUE, ms=4)
    left.set(xlabel="sensors added", title="criterion")
    falls = -np.diff(values)
    right.bar(counts[1:], falls, color=BLUE)
    right.set(xlabel="site", title="gain from each")
    for axes, heights in ((left, values), (right, falls)):
        axes.margins(x=0.04)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(10, integer=True, min_n_ticks=1))
        if len(heights) and 0 < 50 * heights.min() < heights.max():
            log_axis(axes)
    return figure
