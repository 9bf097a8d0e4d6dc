"""Figures of a search and of a wind record."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ..results import Layout, Results, Scene
from .canvas import BLUE, GREY, INK, MOST_POINTS, PAGE_WIDTH, RED, legend, panels, power, titled
from .maps import AXES, HEAT, colour_bar, mark, mark_chosen, mark_sources, paint

SECTORS = 16
SPEEDS = {"under 2 m/s": (0, 2, "#c6dbef"), "2 to 4": (2, 4, "#6baed6"), "over 4": (4, np.inf, "#08519c")}
DECADES = 3  # of the smallest leak, that colours tell apart


def _free(cells: pd.DataFrame) -> list[int]:
    return [axis for axis, name in enumerate(AXES) if f"d{name}" in cells and cells[f"d{name}"].iloc[0] > 0]


def _draw(axes: Axes, cells: pd.DataFrame, column: str, label: str, scene: Scene) -> None:
    """One column of a search's cells. Along a third axis, sources are summed and the worst leak is taken."""
    plane, rates = _free(cells)[:2], column == "smallest_rate"
    names = [AXES[axis] for axis in plane]
    values = cells.groupby(names)[column].agg("max" if rates else "sum")
    if len(plane) == 1:
        axes.step(values.index, values.replace(np.inf, np.nan), where="mid", color=BLUE if rates else RED)
        axes.set(xlabel=names[0], ylabel=label, yscale="log" if rates else "linear")
        axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.3g}"))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        return
    image = values.unstack(0)
    half = [cells[f"d{name}"].iloc[0] / 2 for name in names]
    window = (
        image.columns[0] - half[0],
        image.columns[-1] + half[0],
        image.index[0] - half[1],
        image.index[-1] + half[1],
    )
    if rates:
        low = np.quantile(values[np.isfinite(values)], 0.02)
        high = np.clip(np.quantile(values.clip(upper=1e300), 0.98), 10 * low, 10**DECADES * low)
        picture = paint(
            axes,
            image.clip(upper=2 * high).to_numpy(),
            window,
            plane,
            cmap="viridis_r",
            norm=LogNorm(low, high),
        )
    else:
        picture = paint(
            axes, image.to_numpy(), window, plane, cmap=HEAT, vmin=0, vmax=max(values.max(), 0.01)
        )
    if plane == [0, 1]:  # the sensors may stand outside the box
        lower, upper = scene.mesh.origin, scene.mesh.origin + scene.mesh.extent
        ends = np.vstack([scene.sensors.start[:, :2], scene.sensors.end[:, :2], np.reshape(window, (2, 2)).T])
        pad = 0.03 * np.ptp(ends, axis=0).max()
        lower, upper = np.maximum(ends.min(0) - pad, lower[:2]), np.minimum(ends.max(0) + pad, upper[:2])
        axes.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), facecolor="#eef0f2")
        axes.apply_aspect()
    bar = colour_bar(axes, picture, label)
    if rates:
        bar.locator = ticker.LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5))
        bar.formatter = ticker.FuncFormatter(lambda value, _: power(value))
        bar.minorticks_off()
    mark(axes, scene.sensors, plane, "sensor", named=False)
    mark_sources(axes, scene, plane)


def search(results: Results) -> Figure:
    """Where sources probably are, and the smallest leak that would have been seen."""
    cells, scene = results.search_map, results.scene
    assert cells is not None and scene is not None and results.found is not None
    figure, (left, right) = panels(2, 2, 3.4, margins=(1.05, 0.5, 0.95, 0.3), header=0.25)
    _draw(left, cells, "sources", "expected sources in a cell", scene)
    _draw(right, cells, "smallest_rate", titled("rate", results.units.get("rate")), scene)
    left.set_title("where sources probably are")
    right.set_title("the smallest leak that would have been seen")
    plane = [AXES[axis] for axis in _free(cells)[:2]]
    for number, place in enumerate(results.found[plane].to_numpy() if len(plane) == 2 else (), 1):
        left.plot(*place, "o", mfc="none", mec=BLUE, ms=14, label="found", zorder=6)
        left.annotate(
            str(number), tuple(place), (8, 6), textcoords="offset points", color=BLUE, weight="bold"
        )
    legend(figure)
    return figure


def watched(layout: Layout) -> Figure:
    """The smallest leak that a design's sensors would see."""
    assert layout.search_map is not None
    figure, (axes,) = panels(1, 1, 4.0, margins=(1.05, 0.5, 0.95, 0.3), header=0.25)
    _draw(
        axes, layout.search_map, "smallest_rate", titled("rate", layout.scene.units.get("rate")), layout.scene
    )
    if len(plane := _free(layout.search_map)[:2]) == 2:
        mark_chosen(axes, layout, plane)
    legend(figure)
    return figure


def wind(results: Results) -> Figure:
    """The wind rose, and the readings and the fit above each sensor's least fitted value, by direction."""
    assert results.wind is not None
    figure, (unused, axes) = panels(2, 2, 3.0, header=0.25)
    box, width = unused.get_position(), 360 / SECTORS
    unused.remove()
    rose: Any = figure.add_axes((box.x0 - 0.6 / PAGE_WIDTH, box.y0, box.width, box.height), polar=True)
    rose.set(theta_zero_location="N", theta_direction=-1)
    periods, bottom = results.wind[~results.wind["calm"]], np.zeros(SECTORS)
    for label, (low, high, colour) in SPEEDS.items():
        sectors = (
            np.round(periods["direction"][periods["speed"].between(low, high, "left")] / width) % SECTORS
        )
        shares = 100 * np.bincount(sectors.astype(int), minlength=SECTORS) / len(results.wind)
        rose.bar(
            np.radians(width) * np.arange(SECTORS),
            shares,
            np.radians(0.9 * width),
            bottom,
            color=colour,
            label=label,
        )
        bottom = bottom + shares
    rose.set_thetagrids([0, 90, 180, 270], ["+y", "+x", "−y", "−x"])
    rose.yaxis.set_major_locator(ticker.MaxNLocator(3, steps=[1, 2, 5, 10]))
    rose.yaxis.set_major_formatter(ticker.PercentFormatter(decimals=0))
    rose.set_rlabel_position(width * float(bottom.argmin()))
    rose.grid(color=GREY, alpha=0.3)
    fit = results.fit
    floor = fit.groupby("sensor")["fitted"].transform("min")
    excess = fit[["value", "fitted"]].sub(floor, axis=0)
    dense = len(fit) > MOST_POINTS
    axes.plot(
        fit["direction"],
        excess["value"],
        ".",
        color=GREY,
        ms=2,
        mew=0,
        alpha=0.5,
        label="reading",
        rasterized=dense,
    )
    means = excess.groupby(fit["direction"] // 10 * 10 + 5).mean().reindex(np.arange(5.0, 360, 10))
    axes.plot(means.index, means["value"], "o", color=INK, ms=3.5, label="their mean")
    axes.plot(means.index, means["fitted"], ".-", color=BLUE, ms=3, label="the fit's mean")
    top = max(np.quantile(excess["value"], 0.99), 1.1 * means.max().max())
    axes.set(xlim=(0, 360), xticks=range(0, 361, 90), xlabel="where the wind comes from (degrees)")
    axes.set(
        ylim=(min(np.quantile(excess["value"], 0.01), -0.02 * top), top),
        ylabel=titled("above background", fit),
    )
    legend(figure)
    return figure
