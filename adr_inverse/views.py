"""How the sensors see a source that may be anywhere. With `Maps`, this is what the physics hands on."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from .arrays import Array

SEARCH = ""  # in place of a source's name, for those that a search finds


@dataclass(frozen=True)
class View:
    """One source's readings, gain · (matrix @ history). `matrix` is (rows, nodes).

    Under a wind it is sparse and only averages the history. `sway` is then what `gain` changes by when the
    wind turns by the plume's angular sd.
    """

    matrix: Any
    gain: Any = 1.0
    sway: Array | None = None

    def times(self, histories: Array, first: int = 0) -> Array:
        """(rows, k), for `histories`, (nodes, k), that are given from the node `first` on."""
        if self.sway is None:
            return self.gain * (self.matrix[:, first : first + len(histories)] @ histories)
        whole = np.zeros((self.matrix.shape[1], histories.shape[1]))
        whole[first : first + len(histories)] = histories
        return self.gain[:, None] * (self.matrix @ whole)

    def dense(self) -> Array:
        return self.gain * self.matrix if self.sway is None else self.gain[:, None] * self.matrix.toarray()

    def scaled(self, factor: float) -> "View":
        return View(self.matrix, factor * self.gain, None if self.sway is None else factor * self.sway)


@dataclass(frozen=True)
class Receptors:
    """The sensors' adjoint responses on a lattice of places, from which a map follows with no solve.

    The map's distinct entries are `table` @ `fields`[place]. In a steady flow few are distinct, and `index`
    spreads them over the map. The lattice has these `axes`, and a point of it
    is `inside` the domain or not. `typical` is as in `Maps`, and so are the names of the `variants`.
    """

    axes: tuple[Array, ...]
    inside: Array
    fields: Array
    table: Any
    index: Array | None
    typical: float
    variants: dict[str, "Receptors"] = field(default_factory=dict)

    def around(self, place: Array) -> tuple[tuple[slice, ...], Array] | None:
        """The lattice's points about a place, and their cubic weights. None outside the domain."""
        block, cell, weights = [], [], []
        for axis, value in zip(self.axes, place.tolist(), strict=True):
            if len(axis) == 1:
                at, first, own = 0.0, 0, [1.0]
            elif 0 <= (at := (value - axis[0]) / (axis[1] - axis[0])) <= len(axis) - 1:
                first = min(max(int(at) - 1, 0), len(axis) - 4)
                a, b, c, d = (at - first - k for k in range(4))
                own = [-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6]
            else:
                return None
            block.append(slice(first, first + len(own)))
            cell.append(slice(int(at), int(at) + 2))
            weights.append(own)
        if not self.inside[tuple(cell)].all():
            return None
        return tuple(block), functools.reduce(np.multiply.outer, weights, np.ones(1)).ravel()

    def entries(self, block: tuple[slice, ...], weights: Array) -> Array:
        near = self.fields[block].reshape(len(weights), -1)
        return self.table @ (weights @ near)

    def matrix(self, entries: Array, rows: int) -> Array:
        return entries.reshape(rows, -1) if self.index is None else entries.take(self.index, mode="clip")


@dataclass(frozen=True)
class Air:
    """What the surface layer's formulas leave open, at its usual values. docs/gas.md has the formulas."""

    schmidt: float = 0.8
    spread: float = 0.8
    """A plume's angular sd over that of the wind's direction."""
    direction: float = 0.0
    """Degrees clockwise, by which the wind differs from the vane."""
    speed: float = 1.0
    """A factor on the speed that carries a plume, for the anemometer's height and the profile's form."""
    stability: float = 0.0
    """The temperature scale θ* in kelvin, where no heat flux was measured. Positive in stable air."""
    roughness: float = 0.03
    """In metres, where it is neither stated nor follows from a measured stress."""


class Plumes(Protocol):
    """The sources' plumes under a wind record. `unmeasured` names the columns that it mostly lacks. A plume
    begins about `displacement` away from its source, along each axis of the ground."""

    unmeasured: set[str]
    displacement: float
    typical: float

    def under(
        self, air: Air, numbers: dict[str, float]
    ) -> tuple[Array, Array, Callable[[str, Array | None], View | None]]:
        """For these values of the case's uncertain `numbers`: the known sources' readings and their sway, and
        the view of a source by its name, at a place or else at its own. There is none below the ground."""
