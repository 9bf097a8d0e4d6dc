"""The terms that act through the maps: releases, and what was there without them.

A term is a sum of parts. Given its scores, a part is Gaussian in some of the design's columns, and it may be
restricted to be non-negative.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..arrays import Array
from ..bayes.priors import matern
from . import events
from .sizes import Size


@dataclass(frozen=True)
class Block:
    """The coefficients of `columns` are `basis @ [1, w]` for standard normal w, with `walls @ [1, w] >=
    0`."""

    columns: slice
    basis: Array
    walls: Array | None = None


@dataclass(frozen=True)
class Term:
    """By default exactly one part, with `dimension` scores and at most `modes` normal weights."""

    source: int | None
    """Which source's history this is, if any."""

    @property
    def dimension(self) -> int:
        raise NotImplementedError

    @property
    def modes(self) -> int:
        raise NotImplementedError

    def block(self, scores: Array) -> Block:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator) -> Array:
        """The scores of a part, from their prior."""
        return rng.standard_normal(self.dimension)

    def log_prior(self, scores: Array) -> float:
        return -float(scores @ scores + len(scores) * math.log(2 * math.pi)) / 2

    def estimates(self, scores: Array) -> dict[str, float]:
        return {}


@dataclass(frozen=True)
class Events(Term):
    """A random number of non-negative events, which may be none."""

    source: int
    outline: events.Source
    dimension = events.SCORES
    modes = events.MODES

    @property
    def columns(self) -> slice:
        return slice(self.source * len(self.outline.nodes), (self.source + 1) * len(self.outline.nodes))

    def draw(self, rng: np.random.Generator) -> Array:
        return events.draw_scores(rng)

    def log_prior(self, scores: Array) -> float:
        return events.log_prior(scores)

    def block(self, scores: Array) -> Block:
        first, basis, walls = events.event_basis(scores, self.outline)
        first += self.source * len(self.outline.nodes)
        return Block(slice(first, first + len(basis)), basis, walls)


@lru_cache(maxsize=8)
def _matern_factor(nodes: tuple[float, ...], length: float) -> Array:
    return np.ones((len(nodes), 1)) if math.isinf(length) else matern(nodes, 0.0, 1.0, length).factor


@dataclass(frozen=True)
class Matern(Term):
    """A Matérn 3/2 process, which an infinite `length` makes constant. A `mean` of None is a constant with
    the process's own sd."""

    source: int
    key: str
    nodes: Array
    on: Array
    mean: float | None
    sd: Size
    length: Size
    nonnegative: bool

    @property
    def _unknown(self) -> dict[str, Size]:
        return {name: size for name, size in (("sd", self.sd), ("length", self.length)) if size.unknown}

    @property
    def dimension(self) -> int:
        return len(self._unknown)

    @property
    def modes(self) -> int:
        return len(self.nodes) + 1

    def estimates(self, scores: Array) -> dict[str, float]:
        pairs = zip(self._unknown.items(), scores, strict=True)
        return {f"{self.key}.{name}": size(score) for (name, size), score in pairs}

    def block(self, scores: Array) -> Block:
        found, count = self.estimates(scores), len(self.nodes)
        sd = found.get(f"{self.key}.sd", self.sd.median)
        factor = _matern_factor(tuple(self.nodes), found.get(f"{self.key}.length", self.length.median))
        level = np.full((count, int(self.mean is None)), sd)
        process = np.hstack([np.full((count, 1), self.mean or 0.0), sd * factor, level])
        walls = process[self.on > 0][: factor.shape[1]] if self.nonnegative else None
        return Block(slice(self.source * count, (self.source + 1) * count), self.on[:, None] * process, walls)


@dataclass(frozen=True)
class Baseline(Term):
    """The design's last three columns: a uniform initial state, the background, and the known inputs.

    The first two are normal with these `means`, and with the sds `level` and `background`. Those that are
    `bounded` are not negative.
    """

    first: int
    means: tuple[float, float]
    level: Size
    background: float
    bounded: tuple[bool, bool]
    modes = 2

    @property
    def dimension(self) -> int:
        return int(self.level.unknown)

    def block(self, scores: Array) -> Block:
        level = self.level(scores[0]) if len(scores) else 0.0
        basis = np.array([[self.means[0], level, 0], [self.means[1], 0, self.background], [1, 0, 0]])
        basis = basis[:, [True, level > 0, self.background > 0]]
        rows = [row for row, sd in enumerate((level, self.background)) if sd and self.bounded[row]]
        return Block(slice(self.first, self.first + 3), basis, basis[rows] if rows else None)
