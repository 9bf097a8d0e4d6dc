"""The design matrix as a function of the transport's scores.

Those are, in order: the uncertain numbers, the places of a search's slots, and the transport's errors.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..maps import Maps
from ..views import View


class Impossible(np.linalg.LinAlgError):
    """A source is outside the domain."""


@dataclass(frozen=True)
class Place:
    """A source's `centre`, whose coordinates on these `axes` are the `quantiles` of those of the `scores`."""

    centre: Array
    axes: list[int]
    scores: list[int]
    quantiles: list[Callable[[float], float]]

    def at(self, own: Array) -> Array:
        """From its own scores."""
        centre = self.centre.copy()
        centre[self.axes] = [quantile(score) for quantile, score in zip(self.quantiles, own, strict=True)]
        return centre


@dataclass(frozen=True)
class Places:
    """The sources that roam, by their index. A search has `slots` after the named sources, each of which
    holds a source or is empty, and may be `on` at the nodes. The first `rows` are the readings."""

    numbers: int = 0
    of: dict[int, Place] = field(default_factory=dict)
    slots: range = range(0)
    on: Array | None = None
    rows: int | None = None

    @property
    def dimension(self) -> int:
        """Of the numbers and the slots."""
        return self.numbers + sum(len(self.of[slot].scores) for slot in self.slots)


@dataclass(frozen=True)
class Frame:
    """All that does not depend on the places. `rest` holds the columns of a uniform initial state, the
    background and the known inputs, and `sway` is that of the last. `view` takes a source's index and, if it
    roams, its place."""

    rest: Array
    view: Callable[[int, Array | None], View | None]
    sway: Array | float = 0.0


class Design:
    """Its coefficients are each source's history, and then those of the frame's `rest`.

    A slot's view is divided by its `norm`, so that its coefficients stay alike when its place changes.
    """

    def __init__(self, responses: "Responses", scores: Array, frame: Frame) -> None:
        self.scores, self.frame, self.rest = scores, frame, frame.rest
        self.places, self.nodes = responses.places, len(responses.maps.nodes)
        self.named = len(responses.maps.sources)
        self.size = (self.named + len(self.places.slots)) * self.nodes + 3
        self.views: dict[int, View] = {}
        self.norms: dict[int, float] = {}

    def place(self, source: int) -> Array:
        own = self.places.of[source]
        return own.at(self.scores[own.scores])

    def view(self, source: int) -> View:
        if source not in self.views:
            place = self.place(source) if source in self.places.of else None
            if (view := self.frame.view(source, place)) is None:
                raise Impossible
            if source in self.places.slots:
                assert self.places.on is not None
                lasting = view.times(self.places.on[:, None])[: self.places.rows]
                if not (norm := float(np.linalg.norm(lasting))) > 1e-100:
                    raise Impossible
                view, self.norms[source] = view.scaled(1 / norm), norm
            self.views[source] = view
        return self.views[source]

    def shares(self, other: "Design", source: int | None) -> bool:
        """Whether that source's columns, or the last three, are the other's."""
        return self.frame is other.frame and (source is None or self.view(source) is other.views.get(source))

    def times(self, source: int | None, columns: slice, basis: Array) -> Array:
        """Those columns, which are a source's or the last three, times `basis`."""
        if source is None:
            return self.rest @ basis
        return self.view(source).times(basis, columns.start - source * self.nodes)

    def histories(self, coefficients: Array) -> dict[int, Array]:
        """Of the sources that release anything."""
        found = coefficients[:-3].reshape(-1, self.nodes)
        return {source: found[source] for source in np.flatnonzero(found.any(1)).tolist()}

    def read(self, coefficients: Array) -> Array:
        own = (self.view(at).times(each[:, None])[:, 0] for at, each in self.histories(coefficients).items())
        return sum(own, self.rest @ coefficients[-3:])

    def signal(self, known: Array, coefficients: Array) -> Array:
        """For the first rows, which read as `known`: what the flow carried, and its sway. (rows, 2)"""
        sway = np.zeros(len(self.rest)) + self.frame.sway
        for source, history in self.histories(coefficients).items() if np.ndim(self.frame.sway) else ():
            sway += self.view(source).sway * (self.view(source).matrix @ history)
        return np.column_stack([known - self.rest[: len(known), 1] * coefficients[-2], sway[: len(known)]])

    def dense(self) -> Array:
        """The named sources' columns, and the last three."""
        return np.hstack([*(self.view(source).dense() for source in range(self.named)), self.rest])


class Responses:
    """`maps` are at typical values of the scores. `errors` name those after the `places`' own, and there are
    so many `more`."""

    def __init__(self, maps: Maps, places: Places, errors: list[str], more: int = 0) -> None:
        self.maps, self.places, self.errors, self.numbers = maps, places, errors, places.numbers
        self.dimension = places.dimension + len(errors) + more
        self.unseen: list[int] = []
        """The scores that a change of the rates can undo."""

    def values(self, scores: Array) -> dict[str, float]:
        """Of the errors."""
        raise NotImplementedError

    def frame(self, scores: Array) -> Frame | None:
        """None where the numbers describe no site."""
        raise NotImplementedError

    @cached_property
    def shared(self) -> Array:
        """The scores that are no place's."""
        own = [at for place in self.places.of.values() for at in place.scores]
        return np.setdiff1d(np.arange(self.dimension), own)

    def at(self, scores: Array, like: Design | None = None, frame: Frame | None = None) -> Design | None:
        """None where there is no such site. What did not change is taken from `like`."""
        moved = scores != like.scores if like else np.ones(len(scores), dtype=bool)
        kept = like if like and not moved[self.shared].any() else None
        if (frame := kept.frame if kept else frame or self.frame(scores)) is None:
            return None
        design, roaming = Design(self, scores, frame), self.places.of
        if kept:
            design.norms = dict(kept.norms)
            design.views = {
                at: view
                for at, view in kept.views.items()
                if not (at in roaming and moved[roaming[at].scores].any())
            }
        try:
            for source in roaming.keys() - self.places.slots:
                design.view(source)
        except Impossible:
            return None
        return design
