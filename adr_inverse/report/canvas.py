"""The look of every figure, and the pieces that figures share.

Margins are fixed and ticks are few, because measuring text is most of Matplotlib's time.
"""

import base64
import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..arrays import Array
from ..case.clock import Clock

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREEN, PINK, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY)
DASHES = ("-", "-", "-.", (0, (4, 3)), (0, (1, 2)), "--")  # so that curves which agree all show
INK, GREY, SOLID = "#1c2530", "#6b7580", "#c4c9cf"
PAGE_WIDTH = 10.0
MOST_POINTS = 1500
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are text, dollar signs and all
    "text.usetex": False,
    "text.color": INK,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial", "sans-serif"],
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.use_mathtext": False,
    "axes.xmargin": 0.01,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
    "svg.fonttype": "none",  # the browser sets the text, so names in any script show
    "svg.hashsalt": "adr-inverse",
    "pdf.fonttype": 42,
}


@contextmanager
def style() -> Iterator[None]:
    """Figures are made and saved inside this, which leaves the caller's settings alone."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def panels(
    count: int,
    columns: int = 1,
    height: float = 2.4,
    width: float = PAGE_WIDTH,
    margins: tuple[float, float, float, float] = (0.85, 0.5, 0.25, 0.3),
    header: float = 0.0,
) -> tuple[Figure, list[Axes]]:
    """A grid of axes, each `height` inches high inside its left, bottom, right and top `margins`.

    `header` is room for a legend.
    """
    columns = min(columns, count)
    left, bottom, right, top = margins
    across, down = width / columns, height + bottom + top
    total = math.ceil(count / columns) * down + header
    figure = Figure(figsize=(width, total))
    axes = []
    for index in range(count):
        row, column = divmod(index, columns)
        x, y = column * across + left, total - header - (row + 1) * down + bottom
        panel = figure.add_axes((x / width, y / total, (across - left - right) / width, height / total))
        panel.xaxis.set_major_locator(_few(across / 0.65))
        panel.yaxis.set_major_locator(_few(height / 0.35))
        panel.xaxis.set_label_coords(0.5, -0.28 / height)
        panel.yaxis.set_label_coords((0.2 - left) / (across - left - right), 0.5)
        axes.append(panel)
    return figure, axes


def _few(count: float) -> ticker.Locator:
    return ticker.MaxNLocator(int(np.clip(count, 3, 7)), steps=[1, 2, 5, 10], min_n_ticks=3)


def legend(figure: Figure, columns: int = 6) -> None:
    """One legend in the header, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    if entries:
        figure.legend(
            entries.values(),
            entries.keys(),
            loc="upper center",
            ncols=columns,
            borderaxespad=0.1,
            columnspacing=1.5,
        )


def short(name: object, most: int = 32) -> str:
    """A user's name as a label: on one line, and without the control characters that XML forbids."""
    text = re.sub(r"[\x00-\x1f]", " ", str(name))
    return text if len(text) <= most else text[: most - 1] + "…"


def titled(text: str, unit: Any) -> str:
    """An axis's label, with the `unit` or that of a table's rows, if there is one."""
    if isinstance(unit, pd.DataFrame):
        unit = unit["unit"].iloc[0] if "unit" in unit else ""
    return f"{text} ({unit})" if unit and text else text or unit or ""


def on_axis(clock: Clock, times: Any) -> Array:
    """Times as `time_axis` expects them."""
    times = np.asarray(times, dtype=float)
    return times if clock.epoch is None else dates.date2num(clock.epoch) + times * clock.seconds / 86400


def time_axis(axes: Axes, clock: Clock, label: bool = True) -> None:
    axes.set_xlim(*on_axis(clock, clock.nodes[[0, -1]]))
    if clock.epoch is None:
        axes.set_xlabel(titled("time", clock.unit) if label else "")
        return
    zone = clock.zone or clock.epoch.tzinfo or "UTC"
    wide = axes.get_position().width > 0.5
    locator = dates.AutoDateLocator(tz=zone, minticks=3 if wide else 2, maxticks=9 if wide else 5)
    locator.intervald[dates.MINUTELY] = [1, 2, 5, 10, 15, 30]  # without 2, a six-minute run gets one tick
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone, show_offset=label))
    if label and wide and clock.epoch.tzinfo:
        axes.set_xlabel(f"time ({zone})")


def log_axis(axes: Axes) -> None:
    """A logarithmic y axis, labelled without mathtext."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(ticker.LogLocator(numticks=7, subs=(1,) if high > 100 * low else (1, 2, 5)))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: power(value)))


def power(value: float) -> str:
    mantissa, exponent = f"{value:.0e}".split("e")
    if abs(int(exponent)) < 3:
        return f"{value:g}"
    raised = str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"10{raised}" if mantissa == "1" else f"{mantissa}×10{raised}"


def band(
    axes: Axes, times: Any, rows: pd.DataFrame, colour: str, label: str, opacity: float = 0.2, **line: Any
) -> None:
    """The `mean` of `rows`, between its `lower` and `upper`."""
    dense = len(rows) > MOST_POINTS
    axes.fill_between(
        times, rows["lower"], rows["upper"], color=colour, alpha=opacity, lw=0, rasterized=dense
    )
    axes.plot(times, rows["mean"].to_numpy(), color=colour, label=label, **line)


def reach(rows: pd.DataFrame) -> tuple[float, float]:
    """Axis limits that hold the bands of `rows`, and their truth."""
    values = rows.filter(["lower", "upper", "truth"])
    low, high = values.min().min(), values.max().max()
    return low - 0.05 * (high - low), high + 0.05 * (high - low)


def truth(axes: Axes, times: Any, rows: pd.DataFrame) -> None:
    if "truth" in rows and rows["truth"].notna().any():
        axes.plot(times, rows["truth"].to_numpy(), color="black", lw=0.9, label="truth", zorder=3)


def embed(figure: Figure) -> str:
    """The figure as an SVG data address. What is marked as rasterised becomes pixels inside it."""
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format="svg", dpi=110, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
