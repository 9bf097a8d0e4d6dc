"""Figures in space: the site, the initial state, a source's location and a layout of sensors."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from ..arrays import Array
from ..case.inputs import Sites
from ..meshing.mesh import Mesh
from ..results import Layout, Scene
from .canvas import BLUE, GREY, INK, MOST_POINTS, PAGE_WIDTH, RED, SOLID, band, legend, panels, short, titled
from .raster import Raster, spread

AXES = "xyz"
MOST_NAMES = 30
MOST_STRETCH = 8  # a site more slender than this is not drawn to scale
MARKER: dict[str, Any] = {"marker": "s", "ms": 5, "color": INK, "mec": "white", "mew": 0.5, "zorder": 4}
CURRENT = "#35566e"
PALE = LinearSegmentedColormap.from_list("pale", ["#ffffff", "#d9ebf6", "#9ccae6"])
HEAT = LinearSegmentedColormap.from_list("heat", ["#ffffff", "#fdd9a0", "#ee8433", "#8c2d04"])


def views(scene: Scene) -> list[tuple[Raster, str]]:
    """The plane of a 2D site, or two cuts of a 3D one through the middle of its sensors, with titles."""
    mesh = scene.mesh
    if mesh.dimension < 3:
        return [(Raster.of(mesh), "")] if mesh.dimension == 2 else []
    middle = np.median(scene.sensors.start, axis=0) - mesh.origin if len(scene.sensors) else mesh.extent / 2
    middle = np.clip(middle, 0.01 * mesh.extent, 0.99 * mesh.extent)
    return [
        (
            Raster.of(mesh, (0, 3 - cut), middle[cut]),
            f"at {AXES[cut]} = {middle[cut] + mesh.origin[cut]:.{_digits(mesh, cut)}g}",
        )
        for cut in (2, 1)
    ]


def with_units(figure: Figure, units: dict[str, str]) -> Figure:
    """Adds them to the labels of a finished map."""
    kinds = dict.fromkeys(AXES, "length") | {"speed": "speed", "concentration": "concentration"}
    for axis in (own for axes in figure.axes for own in (axes.xaxis, axes.yaxis)):
        axis.label.set_text(titled(text := axis.label.get_text(), units.get(kinds.get(text, ""))))
    return figure


def _digits(mesh: Mesh, axis: int) -> int:
    """Enough digits to place a coordinate within the site, however far away the map's origin is."""
    return 3 + int(np.log10(1 + abs(mesh.origin[axis]) / mesh.extent[axis]))


def _sheets(rasters: list[Raster], columns: int = 2) -> tuple[Figure, list[Axes]]:
    room = PAGE_WIDTH / min(columns, len(rasters)) - 2.0
    slope = max((top - bottom) / (right - left) for left, right, bottom, top in (r.window for r in rasters))
    height = float(np.clip(room * slope, 1.4, 4.2))
    return panels(len(rasters), columns, height, margins=(1.05, 0.5, 0.95, 0.3), header=0.25)


def paint(axes: Axes, image: Array, window: Any, names: Any = (0, 1), **colours: Any) -> Any:
    """An image over its `window`, along the axes `names`. Where it is NaN the site is solid."""
    slope = (window[3] - window[2]) / (window[1] - window[0])
    to_scale = 1 / MOST_STRETCH <= slope <= MOST_STRETCH
    axes.set_facecolor(SOLID)
    axes.spines[:].set_visible(True)
    picture = axes.imshow(
        image,
        extent=window,
        origin="lower",
        interpolation="none",
        aspect=1 if to_scale else "auto",
        **colours,
    )
    axes.set(xlim=window[:2], ylim=window[2:], xlabel=AXES[names[0]], ylabel=AXES[names[1]])
    axes.apply_aspect()
    box, inches = axes.get_position(), np.array(axes.figure.bbox.size) / axes.figure.dpi
    decimals = np.clip(np.ceil(-np.log10(min(window[1] - window[0], window[3] - window[2]) / 6)), 0, 5)
    digits = len(f"{max(np.abs(window)):.{int(decimals)}f}")
    across = int(np.clip(box.width * inches[0] / (0.13 * digits), 2, 6))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(across, steps=[1, 2, 5, 10]))
    axes.xaxis.set_label_coords(0.5, -0.28 / (box.height * inches[1]))
    axes.yaxis.set_label_coords(-(0.17 + 0.075 * digits) / (box.width * inches[0]), 0.5)
    axes.ticklabel_format(useOffset=False, scilimits=(-4, 9))
    return picture


def colour_bar(axes: Axes, picture: Any, label: str) -> Any:
    box, width = axes.get_position(), axes.figure.bbox.width / axes.figure.dpi
    bar = axes.figure.add_axes((box.x1 + 0.1 / width, box.y0, 0.1 / width, box.height))
    return axes.figure.colorbar(
        picture, cax=bar, label=label, ticks=ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
    )


def flow(axes: Axes, raster: Raster, velocity: Array, arrows: int = 20) -> None:
    """The speed in colour, and the flow in the plane: `arrows` across, or streamlines (slower) for none."""
    parts = np.array([raster.image(component) for component in velocity.T])
    speed = np.linalg.norm(parts, axis=0)
    fastest = np.nanmax(speed, initial=0)
    picture = paint(axes, speed, raster.window, raster.axes, cmap=PALE, vmin=0, vmax=fastest or 1)
    if not fastest:
        return
    colour_bar(axes, picture, "speed")
    left, right, bottom, top = raster.window
    box, size = axes.bbox, raster.shape[0]
    if not arrows:
        centres = (np.arange(size) + 0.5) / size
        grid = left + centres * (right - left), bottom + centres * (top - bottom)
        u, v = np.ma.masked_invalid(parts[list(raster.axes)])
        axes.streamplot(*grid, u, v, density=1.1, linewidth=0.5, arrowsize=0.6, color=CURRENT)
        return
    gap = max(box.width, box.height) / arrows
    counts = [max(round(length / gap), 2) for length in (box.width, box.height)]
    column, row = np.meshgrid(*(((np.arange(count) + 0.5) * size / count).astype(int) for count in counts))
    u, v = parts[list(raster.axes)][:, row, column] / fastest
    # Lengths follow the square root of the speed, so that slow eddies still show their direction.
    shrink = np.sqrt(np.maximum(np.hypot(u, v), 1e-12))
    x, y = left + (column + 0.5) * (right - left) / size, bottom + (row + 0.5) * (top - bottom) / size
    look: dict[str, Any] = {"units": "inches", "width": 0.008, "headwidth": 4.5, "color": CURRENT}
    scale = axes.figure.dpi / (0.8 * gap)
    axes.quiver(x, y, u / shrink, v / shrink, pivot="mid", scale_units="inches", scale=scale, **look)


def _flat(points: Array, plane: Any) -> Array:
    return points[:, list(plane)] if points.shape[1] > 1 else np.pad(points, ((0, 0), (0, 1)))


def mark(axes: Axes, sites: Sites, plane: Any, label: str, named: bool = True, **look: Any) -> None:
    """Sites projected on the axes `plane`. A line sensor is its line, with a marker halfway."""
    if not len(sites):
        return
    look = MARKER | look
    start, end = _flat(sites.start, plane), _flat(sites.end, plane)
    lines, middle = (start != end).any(1), (start + end) / 2
    if lines.any():
        segments = list(np.stack([start, end], axis=1)[lines])
        axes.add_collection(
            LineCollection(segments, colors=look["color"], linewidths=look["ms"] / 4, zorder=3)
        )
    axes.plot(*middle.T, ls="", label=label, clip_on=False, rasterized=len(sites) > MOST_POINTS, **look)
    if named and len(sites) <= MOST_NAMES:
        for name, point in zip(sites.names, middle, strict=True):
            _name(axes, name, point, look["color"], above=True)


def _name(axes: Axes, name: str, point: Array, colour: str, above: bool) -> None:
    axes.annotate(
        short(name, 18),
        tuple(point),
        (0, 5 if above else -6),
        textcoords="offset points",
        ha="center",
        va="bottom" if above else "top",
        size="small",
        color=colour,
        zorder=6,
        bbox={"fc": "white", "ec": "none", "alpha": 0.7, "pad": 0.6},
    )


def mark_sources(axes: Axes, scene: Scene, plane: Any, named: bool = True) -> None:
    for name, points in scene.sources.items():
        points = _flat(np.atleast_2d(points), plane)
        if not len(points):
            continue
        points = points[:: len(points) // 300 + 1]
        size = 8 if len(points) == 1 else 4
        axes.plot(*points.T, "^", color=RED, ms=size, mew=0, label="source", clip_on=False, zorder=5)
        if named and len(scene.sources) <= MOST_NAMES:
            _name(axes, name, points[len(points) // 2], RED, above=False)


def _channel(scene: Scene) -> tuple[Figure, list[Axes]]:
    """A 1D site as a line, under arrows of the flow."""
    figure, (axes,) = panels(1, height=0.9, margins=(0.85, 0.5, 0.85, 0.1), header=0.25)
    x = scene.mesh.points[:, 0] + scene.mesh.origin[0]
    axes.plot([x.min(), x.max()], [0, 0], color="#cfe5f3", lw=12, solid_capstyle="butt")
    order, places = np.argsort(x), np.linspace(x.min(), x.max(), 25)[1::2]
    speeds = np.interp(places, x[order], scene.velocity[order, 0])
    if speeds.any():
        axes.quiver(
            places, 0.8, speeds / np.abs(speeds).max(), 0, pivot="mid", scale=24, width=0.002, color=GREY
        )
    axes.set(xlim=(x.min(), x.max()), ylim=(-0.7, 1), yticks=[], xlabel="x")
    axes.spines["left"].set_visible(False)
    return figure, [axes]


def site(scene: Scene, cuts: list[tuple[Raster, str]]) -> Figure:
    """The flow, the sensors and the sources."""
    figure, sheets = _sheets([raster for raster, _ in cuts]) if cuts else _channel(scene)
    for index, axes in enumerate(sheets):
        if cuts:
            flow(axes, cuts[index][0], scene.velocity)
            axes.set_title(cuts[index][1])
        plane = cuts[index][0].axes if cuts else (0,)
        mark(axes, scene.sensors, plane, "sensor")
        mark_sources(axes, scene, plane)
    legend(figure)
    return figure


def initial_state(initial: pd.DataFrame, scene: Scene, cuts: list[tuple[Raster, str]]) -> Figure:
    """The posterior mean and sd."""
    if not cuts:
        figure, (left, right) = panels(2, 2, header=0.25)
        rows = initial.sort_values("x").iloc[:: len(initial) // MOST_POINTS + 1]
        edges = rows.assign(lower=rows["mean"] - 2 * rows["sd"], upper=rows["mean"] + 2 * rows["sd"])
        band(left, rows["x"], edges, BLUE, "posterior")
        right.plot(rows["x"], rows["sd"], color=BLUE)
        right.plot(rows["x"], rows["prior_sd"], "--", color=GREY, label="prior")
        left.set(title="mean ± 2 sd", xlabel="x", ylabel="concentration")
        right.set(title="sd", xlabel="x", ylim=(0, None))
    else:
        figure, sheets = _sheets([raster for raster, _ in cuts for _ in range(2)])
        contents = [(*cut, column) for cut in cuts for column in ("mean", "sd")]
        for axes, (raster, title, column) in zip(sheets, contents, strict=True):
            image = raster.image(initial[column].to_numpy())
            picture = paint(
                axes, image, raster.window, raster.axes, cmap="viridis" if column == "mean" else HEAT
            )
            colour_bar(axes, picture, "concentration")
            axes.set_title(f"{column} {title}")
            mark(axes, scene.sensors, raster.axes, "sensor", named=False)
    legend(figure)
    return figure


def location(boxes: pd.DataFrame, scene: Scene | None) -> Figure | None:
    """One source's probability density. 3D is summed along z, and then along y."""
    free = [axis for axis, name in enumerate(AXES) if f"d{name}" in boxes and (boxes[f"d{name}"] > 0).all()]
    if not free:
        return None
    planes = [(0, 1), (0, 2)] if len(free) == 3 else [tuple(free)]
    figure, sheets = panels(len(planes), 2, 3.0, margins=(1.05, 0.5, 0.95, 0.3), header=0.25)
    probability, region = boxes["probability"].to_numpy(), boxes["in_region"].to_numpy(dtype=bool)
    for axes, plane in zip(sheets, planes, strict=True):
        centres = boxes[[AXES[axis] for axis in plane]].to_numpy()
        sizes = boxes[[f"d{AXES[axis]}" for axis in plane]].to_numpy()
        lower, upper = centres - sizes / 2, centres + sizes / 2
        window = np.array([lower.min(0), upper.max(0)])
        if len(plane) == 1:
            density = probability / sizes[:, 0]
            for chosen, colour, label in ((~region, SOLID, "the rest"), (region, RED, "95% region")):
                if chosen.any():
                    x = np.column_stack([lower, lower, upper, upper])[chosen].ravel()
                    axes.fill(
                        x, np.outer(density[chosen], [0, 1, 1, 0]).ravel(), color=colour, lw=0, label=label
                    )
            axes.set(xlim=window[:, 0], ylim=(0, None), xlabel=AXES[plane[0]], ylabel="probability density")
            continue
        extent = tuple(window.T.ravel())
        picture = paint(axes, spread(lower, upper, probability, window), extent, plane, cmap=HEAT, vmin=0)
        colour_bar(axes, picture, "probability density")
        inside = spread(lower[region], upper[region], np.ones(region.sum()), window) > 0
        if inside.any() and not inside.all():
            axes.contour(
                inside.astype(float), [0.5], extent=extent, origin="lower", colors=BLUE, linewidths=1
            )
            axes.plot([], [], color=BLUE, lw=1, label="95% region")
        if scene is not None:
            middle = ((scene.sensors.start + scene.sensors.end) / 2)[:, list(plane)]
            shown = ((middle >= window[0]) & (middle <= window[1])).all(1)
            mark(axes, scene.sensors.take(shown), plane, "sensor", named=False)
    legend(figure)
    return figure


def _sites(table: pd.DataFrame) -> Sites:
    """The table's rows, named by their number from 1."""
    dimension = sum(axis in table for axis in AXES)
    start = table.reindex(columns=list(AXES[:dimension])).to_numpy(dtype=float)
    end = table.reindex(columns=[f"{name}2" for name in AXES[:dimension]]).to_numpy(dtype=float)
    numbers = np.arange(1, len(table) + 1)
    return Sites.points(numbers.astype(str), start, end)


def chosen_sites(layout: Layout) -> Figure:
    """The candidates, the sensors in place, and the chosen sites numbered in order of gain."""
    scene, cuts = layout.scene, views(layout.scene)
    candidates = _sites(layout.candidates)
    figure, sheets = _sheets([raster for raster, _ in cuts]) if cuts else _channel(scene)
    for index, axes in enumerate(sheets):
        if cuts:
            flow(axes, cuts[index][0], scene.velocity, arrows=12)
            axes.set_title(cuts[index][1])
        plane = cuts[index][0].axes if cuts else (0,)
        mark(axes, candidates, plane, "candidate", named=False, marker="o", ms=2.5, mew=0, color="#8b949e")
        mark(axes, scene.sensors, plane, "in place")
        mark_sources(axes, scene, plane)
        mark_chosen(axes, layout, plane)
    legend(figure)
    return figure


def mark_chosen(axes: Axes, layout: Layout, plane: Any) -> None:
    chosen = _sites(layout.sensors)
    mark(axes, chosen, plane, "chosen", named=False, marker="o", ms=13, color=BLUE, zorder=7)
    for name, (x, y) in zip(chosen.names, _flat((chosen.start + chosen.end) / 2, plane), strict=True):
        axes.text(
            x, y, name, color="white", size=7, weight="bold", ha="center", va="center_baseline", zorder=8
        )
