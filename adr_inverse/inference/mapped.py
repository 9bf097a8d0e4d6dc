"""The design of a flow that takes a solve: maps and adjoint responses, changed by the transport's errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..maps import VARIANTS, Maps
from ..views import SEARCH, Receptors, View
from .errors import DILUTION, DISPERSION, MESH, SPEED, STAY, STORAGE
from .kernels import Kernels, Travel
from .responses import Frame, Places, Responses
from .sizes import Size, normal_cdf

# log factor = scale · sinh(score): usually within a few per cent, but a third off in one case of fifty.
SPEED_SCALE = 0.05
DISPERSION_SCALE = 0.2
STAYS = Size(0.1, 5.0, cap=4.0, chance=0.5)  # on the way to a typical sensor
STAY_LENGTH = Size(0.5, 2.0)  # of that travel time
FURTHEST = 2.5  # times a variant's own change, up to which it is extrapolated


def design_matrix(maps: Maps) -> Array:
    """The histories' columns, then those of a uniform initial state, the background and the known inputs."""
    level = np.zeros(len(maps.time)) if maps.level is None else maps.level
    return np.column_stack([maps.source_map, level, maps.background, maps.offset])


def rounded(values: Array, scale: Array | float) -> Array:
    """Without the digits below 4e-6 of `scale`. Those depend on the number of ranks, and chains amplify
    them."""
    grid = 2.0 ** (np.round(np.log2(scale + 1e-290) + 0.123) - 18)  # no round number is near a switch
    return np.round(values / grid) * grid


@dataclass(frozen=True)
class Coding:
    """A design as one vector, on which changes are linear. With `kernels` it holds the sources' and the
    uniform state's, what they miss of the distinct entries, and the last three columns. Without, it is the
    matrix."""

    shape: tuple[int, int]
    sources: int
    kernels: Kernels | None

    def encode(self, matrix: Array, dispersion: float = 1.0) -> Array:
        """The vector that decodes to `matrix` at that factor on the dispersion."""
        blocks = np.split(matrix[:, :-3], max(self.sources, 1), axis=1) + np.split(matrix[:, -3:], 3, axis=1)
        matrix = np.hstack([rounded(block, np.abs(block).max(initial=0)) for block in blocks])
        if (own := self.kernels) is None:
            return matrix.ravel()
        kernels, missed = own.split(matrix[:, :-3])
        kernels = own.travelled(
            np.vstack([kernels, own.flushing(matrix[:, -3])]), Travel(dispersion=1 / dispersion)
        )
        restored = own.travelled(kernels, Travel(dispersion=dispersion))
        missed -= own.entries(restored[:-1])
        matrix[:, -3] += own.flushed(restored[-1:])
        return np.concatenate([kernels.ravel(), missed.ravel(), matrix[:, -3:].ravel()])

    @cached_property
    def _index(self) -> Array:
        assert self.kernels is not None
        index, count = self.kernels.index, len(self.kernels.first)
        last = self.sources * count + np.arange(3 * len(index)).reshape(-1, 3)
        return np.hstack([*(index + source * count for source in range(self.sources)), last])

    def decode(self, vector: Array, travel: Travel | None, gains: Array) -> Array:
        if self.kernels is None:
            return vector.reshape(self.shape)
        size = (self.sources + 1) * self.kernels.lags.size
        kernels, values = vector[:size].reshape(-1, *self.kernels.lags.shape), vector[size:].copy()
        kernels = self.kernels.travelled(kernels, travel) if travel else kernels
        entries = values[: -3 * self.shape[0]].reshape(self.sources, len(self.kernels.first))
        entries += self.kernels.entries(kernels[:-1])
        entries *= gains[:, None]
        values[-3 * self.shape[0] :: 3] -= self.kernels.flushed(kernels[-1:])
        return values.take(self._index, mode="clip")  # faster than a check of the bounds


@dataclass(frozen=True)
class Solved:
    """A site at some values of its numbers: its coded design, and a weighted sum of adjoint responses."""

    vector: Array
    receptors: list[tuple[float, dict[str, Receptors]]]


class MappedResponses(Responses):
    """`base` gives the site at the scores of the numbers, or None where there is no such site.

    The variants of the `maps` give the errors' form. `errors` are those that are allowed for, and each of the
    `learned` matrices is added times a score of its own.
    """

    def __init__(
        self,
        maps: Maps,
        coding: Coding,
        errors: Sequence[str],
        learned: Sequence[Array] = (),
        places: Places | None = None,
        base: Callable[[Array], Solved | None] | None = None,
    ) -> None:
        self.coding = coding
        design = design_matrix(maps)
        nominal, kernels = coding.encode(design), coding.kernels
        self._base = base or (lambda _: Solved(nominal, [(1.0, maps.receptors)]))
        # Whether a slower flow dilutes a source less depends on its kind, which a bare matrix does not tell.
        possible = {
            SPEED: kernels or "faster" in maps.variants,
            DISPERSION: kernels or "wider" in maps.variants,
            STORAGE: kernels,
            STAY: kernels,
            MESH: "finer" in maps.variants,
            DILUTION: kernels and SPEED in errors and np.isnan(maps.interior).any(),
        }
        allowed = [key for key, known in possible.items() if known and key in (*errors, DILUTION)]
        super().__init__(maps, places or Places(), allowed, len(learned))
        self._variants, changes = [], []
        for name, variant in maps.variants.items():
            speed, dispersion = VARIANTS[name]
            key = SPEED if speed != 1 else DISPERSION if dispersion != 1 else MESH
            if key in self.errors:
                other = design.copy()
                other[:, -1] = variant[:, -2]
                if not (kernels and key == SPEED):  # the kernels follow the speed exactly
                    other[:, :-3], other[:, -3] = variant[:, :-2], variant[:, -1] * (maps.level is not None)
                changes.append(coding.encode(other, dispersion) - nominal)
                self._variants.append((name, key, math.log(speed * dispersion)))
        changes += [coding.encode(np.insert(change, [-1, -1], 0, axis=1)) for change in learned]
        self._changes = np.reshape(changes, (len(changes), len(nominal)))
        self._travel_time = 1.0
        if kernels:
            own = nominal[: coding.sources * kernels.lags.size].reshape(coding.sources, *kernels.lags.shape)
            for each in maps.receptors.values():
                fields = each.fields[each.inside]
                entries = each.table @ fields[:: len(fields) // 50 + 1].mean(0)
                own = np.vstack([own, kernels.among(entries)])
            self._travel_time = kernels.travel_time(own)

    def values(self, scores: Array) -> dict[str, float]:
        """The errors: factors on the speed and the dispersion, the storage's rate and time, and so on."""
        forms: dict[str, Callable[[float], float]] = {
            SPEED: lambda score: math.exp(SPEED_SCALE * math.sinh(min(max(score, -4), 4))),
            DISPERSION: lambda score: math.exp(DISPERSION_SCALE * math.sinh(min(max(score, -3.5), 3.5))),
            STORAGE: lambda score: STAYS(score) / self._travel_time,
            STAY: lambda score: STAY_LENGTH(score) * self._travel_time,
            MESH: float,
            DILUTION: normal_cdf,
        }
        pairs = zip(self.errors, scores[self.places.dimension :].tolist(), strict=False)
        return {key: forms[key](score) for key, score in pairs}

    def frame(self, scores: Array) -> Frame | None:
        solved = self._base(scores[: self.numbers])
        return self.with_errors(solved, scores) if solved else None

    def with_errors(self, solved: Solved, scores: Array) -> Frame:
        found, vector, weights = self.values(scores), solved.vector, {}
        for name, key, node in self._variants:
            # The two variants of a factor and the maps themselves give a parabola in its logarithm.
            reach = min(max(math.log(found[key]) / node, -FURTHEST), FURTHEST) if node else 0.0
            weights[name] = reach * (reach + 1) / 2 if node else found[key]
        if len(self._changes):
            learned = scores[self.places.dimension + len(found) :]
            vector = vector + np.array([*weights.values(), *learned]) @ self._changes
        speed, nodes = found.get(SPEED, 1.0), len(self.maps.nodes)
        travel = Travel(speed, found.get(DISPERSION, 1.0), found.get(STORAGE, 0.0), found.get(STAY, 1.0))
        interior = np.where(np.isnan(self.maps.interior), found.get(DILUTION, 0.0), self.maps.interior)
        matrix = self.coding.decode(vector, travel if found else None, speed**-interior)

        def view(source: int, place: Array | None) -> View | None:
            if place is None:
                return View(matrix[:, source * nodes : (source + 1) * nodes])
            name = SEARCH if source in self.places.slots else self.maps.sources[source]
            return self._view_from(name, place, solved, weights, replace(travel, dispersion=1.0))

        return Frame(matrix[:, -3:], view)

    def _view_from(
        self, name: str, place: Array, solved: Solved, weights: dict[str, float], travel: Travel
    ) -> View | None:
        """The variants, at these `weights`, give the dispersion's error. Kernels follow the rest."""
        own, kernels = self.maps.receptors[name], self.coding.kernels
        if (around := own.around(place)) is None:
            return None
        weights = {key: weight for key, weight in weights.items() if key in own.variants}
        entries: Any = sum(weight * each[name].entries(*around) for weight, each in solved.receptors)
        if any(weights.values()):
            nominal = entries if solved.receptors[0][1] is self.maps.receptors else own.entries(*around)
            entries = entries + sum(
                weight * (own.variants[key].entries(*around) - nominal) for key, weight in weights.items()
            )
        if kernels and travel != Travel():
            before = kernels.among(entries)
            entries = (
                entries + kernels.entries(kernels.travelled(before, travel) - before)[0]
            ) / travel.speed
        return View(own.matrix(entries, len(self.maps.time)))
