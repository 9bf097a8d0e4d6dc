"""The study's figures, at the width of a printed page. The first five are the paper's."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..results import Scene, Study
from . import maps
from .canvas import (
    BLUE,
    COLOURS,
    DASHES,
    GREEN,
    INK,
    RED,
    SOLID,
    band,
    legend,
    log_axis,
    panels,
    reach,
    style,
    truth,
)
from .raster import Raster

WIDTH = 7.0
MARGINS = (0.7, 0.45, 0.12, 0.25)
SNAPSHOTS = (0.0, 0.2, 0.3, 0.7, 1.0)
NOISES = {"0.1": "lower SNR (noise 0.1)", "0.02": "higher SNR (noise 0.02)"}
OPERATORS = {"basic": "basic operator", "pde": "PDE operator"}
METHODS = ("approximate", "best", "enhanced", "joint", "marginal")
# Dashes and markers keep the curves apart in black and white.
LOOKS: dict[str, dict[str, Any]] = {
    "approximate": {"colour": RED, "marker": "^", "markevery": 5, "ms": 3},
    "basic": {"colour": BLUE, "ls": "-."},
    "pde": {"colour": GREEN, "marker": "^", "markevery": 5, "ms": 3},
}


def _scene(study: Study) -> Scene:
    return next(run.scene for run in study.runs.values() if run.scene is not None)


def _history(study: Study, operator: str, noise: str, method: str) -> pd.DataFrame:
    table = study.runs[f"{operator}-{noise}"].sources
    return table[table["method"] == method]


def _finish(axes: Axes, study: Study, rows: pd.DataFrame, title: str) -> None:
    axes.axhline(study.prior[0], color="black", ls="--", lw=0.8, label="prior mean")
    truth(axes, rows["time"], rows)
    axes.set(title=title, xlim=(rows["time"].min(), rows["time"].max()))


def _one_scale(sheets: list[Axes]) -> None:
    limits = [axes.get_ylim() for axes in sheets]
    for axes in sheets:
        axes.set_ylim(np.min(limits), np.max(limits))


def _site(study: Study) -> Figure:
    scene = _scene(study)
    raster = Raster.of(scene.mesh, size=400)
    figure, (left, right) = panels(2, 2, 2.45, WIDTH, (0.55, 0.45, 0.55, 0.25), header=0.2)
    right.set_position(right.get_position().translated(0.4 / WIDTH, 0))  # clear of the colour bar
    maps.flow(left, raster, scene.velocity, arrows=0)
    blank = raster.image(np.zeros(len(scene.mesh.points)))
    maps.paint(right, blank, raster.window, cmap=maps.PALE, vmin=0, vmax=1)
    maps.mark(right, scene.sensors, raster.axes, "sensor", named=False)
    maps.mark_sources(right, scene, raster.axes, named=False)
    right.fill([], [], color=SOLID, label="obstacle")
    left.set_title("(a) flow")
    right.set_title("(b) sensors, source and obstacles")
    legend(figure)
    return figure


def _snapshots(study: Study) -> Figure:
    raster, columns, times = Raster.of(_scene(study).mesh), len(SNAPSHOTS), study.states[0].times
    nearest = np.abs(np.subtract.outer(SNAPSHOTS, times)).argmin(1)
    states = [state.changing["concentration"][nearest] for state in study.states]
    side = (WIDTH - 0.95) / columns
    height = len(states) * side + 0.25
    figure = Figure(figsize=(WIDTH, height))
    limits: dict[str, Any] = {"vmin": min(map(np.min, states)), "vmax": max(map(np.max, states))}
    # One axes holds every snapshot, in inches: ten axes would take ten times as long to set up.
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, height))
    axes.set_axis_off()
    for row, snapshots in enumerate(states):
        bottom = (len(states) - 1 - row) * side + 0.05
        label = "reference" if row == len(states) - 1 else "another draw"
        axes.text(0.13, bottom + side / 2, label, rotation=90, ha="center", va="center")
        for column, values in enumerate(snapshots):
            left, right, top = 0.25 + column * side, 0.2 + (column + 1) * side, bottom + side - 0.05
            axes.fill([left, right, right, left], [bottom, bottom, top, top], color=SOLID, ec=INK, lw=0.6)
            extent, image = (left, right, bottom, top), raster.image(values)
            picture = axes.imshow(
                image, extent=extent, origin="lower", interpolation="none", aspect="auto", zorder=2, **limits
            )
            if row == 0:
                axes.text((left + right) / 2, top + 0.07, f"t = {times[nearest[column]]:g}", ha="center")
    bar = figure.add_axes((1 - 0.65 / WIDTH, 0.05 / height, 0.1 / WIDTH, (height - 0.3) / height))
    figure.colorbar(picture, cax=bar, label="concentration", ticks=ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure


def _by_noise(study: Study, curves: dict[str, tuple[str, str, str]], close_up: bool = False) -> Figure:
    """`curves` gives each label its operator, method and look. A close-up row frames the last curve."""
    figure, sheets = panels(4 if close_up else 2, 2, 1.9, WIDTH, MARGINS, header=0.25)
    for axes, letter, (noise, title) in zip(sheets, "abcd", itertools.cycle(NOISES.items())):
        for label, (operator, method, look) in curves.items():
            rows = _history(study, operator, noise, method)
            band(axes, rows["time"], rows, label=label, **LOOKS[look])
        if letter in "cd":
            title = f"noise {noise}, close up"
            axes.set_ylim(reach(rows))
        _finish(axes, study, rows, f"({letter}) {title}")
        axes.set(xlabel="time", ylabel="amplitude")
    _one_scale(sheets[-2:])
    legend(figure)
    return figure


def _model_error(study: Study) -> Figure:
    curves = {
        "approximate posterior": ("basic", "approximate", "approximate"),
        "best posterior": ("basic", "best", "basic"),
    }
    return _by_noise(study, curves, close_up=True)


def _operators(study: Study) -> Figure:
    return _by_noise(study, {label: (operator, "best", operator) for operator, label in OPERATORS.items()})


def _variances(study: Study) -> Figure:
    figure, sheets = panels(2, 2, 2.1, WIDTH, MARGINS, header=0.2)
    for axes, letter, (noise, title) in zip(sheets, "ab", NOISES.items(), strict=True):
        for operator, label in OPERATORS.items():
            rows, look = _history(study, operator, noise, "best"), dict(LOOKS[operator])
            axes.plot(rows["time"], rows["sd"] ** 2, color=look.pop("colour"), label=label, **look)
        axes.axhline(study.prior[1] ** 2, color="black", ls="--", lw=0.8, label="prior")
        axes.set(title=f"({letter}) {title}", xlabel="time", ylabel="variance", yscale="log")
        axes.set_xlim(rows["time"].min(), rows["time"].max())
    _one_scale(sheets)
    for axes in sheets:
        log_axis(axes)
    legend(figure)
    return figure


def _posteriors(study: Study) -> Figure:
    figure, sheets = panels(4, 2, 1.9, WIDTH, MARGINS, header=0.4)
    for axes, letter, (operator, noise) in zip(
        sheets, "abcd", itertools.product(OPERATORS, NOISES), strict=True
    ):
        for method, colour, dash in zip(METHODS, (RED, BLUE, *COLOURS[2:5]), DASHES[:5], strict=True):
            rows = _history(study, operator, noise, method)
            band(axes, rows["time"], rows, colour, method, opacity=0.11, ls=dash)
        axes.set_ylim(reach(rows))
        _finish(axes, study, rows, f"({letter}) {OPERATORS[operator]}, noise {noise}")
        axes.set(xlabel="time", ylabel="amplitude")
    _one_scale(sheets)
    legend(figure, 4)
    return figure


def _practical(study: Study) -> Figure:
    histories = list(study.operator_histories.groupby("operator", sort=False))
    figure, sheets = panels(len(histories), 2, 1.45, WIDTH, MARGINS, 0.2)
    for index, (axes, (operator, rows)) in enumerate(zip(sheets, histories, strict=True)):
        band(axes, rows["time"], rows, BLUE, "posterior mean")
        _finish(axes, study, rows, f"({chr(ord('a') + index)}) {operator}")
        axes.set(xlabel="time", ylabel="amplitude")
    spans = np.array([np.ptp(axes.get_ylim()) for axes in sheets])
    wild = spans > 3 * np.median(spans)
    _one_scale(list(itertools.compress(sheets, ~wild)))
    for axes in itertools.compress(sheets, wild):
        axes.set_title(f"{axes.get_title()} (own scale)")
    legend(figure)
    return figure


FIGURES: list[tuple[Callable[[Study], Figure], str]] = [
    (_site, "The flow, and the places of the sensors, the source and the obstacles."),
    (_snapshots, "The concentration from two initial states. The readings come from the lower row."),
    (_model_error, "The approximate and best posteriors under the basic operator: means and 95% bands."),
    (_operators, "The best posterior under the basic and PDE operators: means and 95% bands."),
    (_variances, "The prior variance, and the best posterior's under each operator, on a logarithmic scale."),
    (
        _posteriors,
        "All five posteriors under both operators: means and 95% bands. Curves that agree overlap, "
        "and the approximate posterior may leave the frame.",
    ),
    (_practical, "The operators compared at one physical sensor noise: means and 95% bands."),
]


def write_figures(study: Study, folder: Path) -> dict[str, str]:
    """Write each figure as PNG and PDF, and return the captions by file stem."""
    captions = {}
    with style():
        for number, (draw, caption) in enumerate(FIGURES, 1):
            name, figure = f"figure-{number}", draw(study)
            figure.savefig(folder / f"{name}.png", dpi=160, pil_kwargs={"compress_level": 2})
            figure.savefig(folder / f"{name}.pdf", dpi=300, metadata={"CreationDate": None})
            captions[name] = caption
    return captions
