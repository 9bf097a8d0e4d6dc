"""How finely the default scheme follows a flow that changes: its steps, and how long the flow is held."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array, rms
from ..site import Site
from .timegrid import TimeGrid

COURANT = 3.0  # cells that the flow may cross on one panel
YOUNG_PLUME = 0.1  # of the domain: how far the narrowest plume that matters has come
STIFF = 0.3  # the rate of mixing between two unknowns, or of decay, times a panel's length
FEWEST_PANELS = 50.0  # in a run
MOST_PIECES = 16  # of the flow in a step
MOST_CHANGE = 0.03  # of a river or a MODFLOW model, on an average piece
MOST_STRAYING = 0.02  # of the spacing of the unknowns: the rms error of a logged wind's path


def following(grid: TimeGrid, site: Site, speed: float, pace: float) -> TimeGrid:
    """`speed` is the top one. Steps are `pace` times as long as usual."""
    steps, cell = len(grid.nodes) - 1, 1.5 * float(np.median(site.mesh.radii))
    spacing = cell / site.degree

    def given(key: str) -> Any:
        return site.coefficient(f"transport.{key}")

    dispersivity = np.min(given("longitudinal_dispersivity") + given("diffusivity") / (speed or 1))
    plume = math.sqrt(2 * dispersivity * YOUNG_PLUME * site.mesh.extent.max())  # its sd
    # Where it is known how fast the flow changes, only the plume itself, and no cell, need be followed.
    travel = max(COURANT * cell, plume / 2 * (site.variation is not None))
    panels = pieces = max(speed * np.ptp(grid.nodes) / travel, FEWEST_PANELS) / steps
    most = max(MOST_PIECES, 400 // len(grid.nodes))
    if site.variation is not None:
        pieces = max(site.variation / MOST_CHANGE, FEWEST_PANELS) / steps
    elif site.case.flow.kind == "log":
        scale: Any = site.case.flow.scale
        # The mesh's own error falls as the square of its spacing over the plume's sd.
        allowed = MOST_STRAYING * spacing**2 / max(plume, spacing)
        pieces = _pieces(site.tables["flow"], grid.nodes, allowed / abs(scale or 1), most)
    if grid.degree > 1:
        # Within a panel, the stages follow only what changes slowly on it.
        mixing = (given("diffusivity") + given("longitudinal_dispersivity") * speed) / spacing**2
        rate = np.max(mixing + given("decay"))
        if "transport.storage.ratio" in site.case.coefficients():
            rate += np.max(given("storage.exchange") * (1 + 1 / given("storage.ratio")))
        panels = max(
            panels, min(rate * np.ptp(grid.nodes) / steps / STIFF, grid.degree * max(panels, grid.panels))
        )
    pieces = math.ceil(round(min(pieces, most) / pace, 6))
    held = math.ceil(round(min(panels, grid.degree * most) / pace / pieces, 6))
    return replace(grid, panels=pieces * held, held=held)


def _pieces(log: tuple[Array, Array], nodes: Array, allowed: float, most: int) -> int:
    """The fewest in a step with which a parcel's path, straight on each, strays no more than is `allowed`."""
    times, velocities = log
    fine = np.linspace(nodes[0], nodes[-1], 4 * most * len(nodes))
    every = np.union1d(fine, times[(times > nodes[0]) & (times < nodes[-1])])
    speeds = np.array([np.interp(every, times, own) for own in velocities.T])
    path = np.pad(np.cumsum(np.diff(every) * (speeds[:, 1:] + speeds[:, :-1]) / 2, axis=1), ((0, 0), (1, 0)))
    for count in range(1, most):
        ends = np.linspace(nodes[0], nodes[-1], count * (len(nodes) - 1) + 1)
        errors = [
            np.interp(fine, ends, np.interp(ends, every, own)) - np.interp(fine, every, own) for own in path
        ]
        strays = np.linalg.norm(errors, axis=0)
        if max(rms(strays), strays.max() / 4) <= allowed:
            return count
    return most
