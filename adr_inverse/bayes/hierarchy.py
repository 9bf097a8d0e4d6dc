"""A linear problem whose scales, lengths and noise are themselves unknown.

Every unknown number is a function of one standard normal score. Given the scores the problem is linear and
Gaussian, so the linear unknowns integrate out exactly and leave a density of a few variables.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import scipy.linalg

from ..arrays import Array, truncated_svd
from .gaussian import Gaussian, absorb, compress
from .noise import Noise
from .posteriors import Problem
from .priors import matern
from .terms import Burst, Discrepancy, Readings, Size, Term, Uniform, Unknown

RANK_TOLERANCE = 1e-9


type Design = Callable[[tuple[float, ...]], Array | None]
"""From the physical scores to the readings' columns with their offset last, or None where impossible."""


@lru_cache(maxsize=16)
def _unit_factor(nodes: tuple[float, ...], length: float, free_mean: bool) -> Array:
    factor = matern(nodes, 0.0, 1.0, length).factor
    return np.column_stack([factor, np.ones(len(nodes))]) if free_mean else factor


@dataclass(frozen=True)
class Hierarchy:
    """The scores are `physical` ones, on which the `design` depends, followed by those of `unknowns`.

    The design may have more rows than there are readings: those are for predictions.
    """

    readings: Readings
    design: Design
    wanted: tuple[Term, ...]
    nuisance: tuple[Term, ...] = ()
    discrepancy: Discrepancy | None = None
    physical: int = 0

    @cached_property
    def unknowns(self) -> list[Unknown | Uniform]:
        sizes = [self.readings.scale, *(size for term in self.terms for size in term.sizes)]
        sizes += (self.discrepancy.ratio, self.discrepancy.length) if self.discrepancy else ()
        return [size for size in sizes if isinstance(size, Unknown | Uniform)]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {unknown.key: self.physical + at for at, unknown in enumerate(self.unknowns)}

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.wanted + self.nuisance

    @property
    def dimension(self) -> int:
        return self.physical + len(self.unknowns)

    @cached_property
    def columns(self) -> Array:
        return np.concatenate(
            [np.zeros(0, dtype=int), *(np.arange(t.columns.start, t.columns.stop) for t in self.terms)]
        )

    def slice_of(self, term: Term) -> slice:
        """Where a term's coefficients lie among those of all terms."""
        start = sum(other.size for other in self.terms if other.columns.start < term.columns.start)
        return slice(start, start + term.size)

    def value(self, size: Size, scores: Array) -> float:
        return size.at(scores[self._places[size.key]]) if isinstance(size, Unknown | Uniform) else size

    def carry(self, other: "Hierarchy", scores: Array, fresh: dict[str, float] | None = None) -> Array:
        """The scores of an `other` hierarchy, for this one. New unknowns start at `fresh`, or at their
        medians."""
        known = {key: scores[at] for key, at in other._places.items()} | (fresh or {})
        physical = scores[: self.physical] if other.physical else np.zeros(self.physical)
        return np.r_[physical, [known.get(unknown.key, 0.0) for unknown in self.unknowns]]

    def matrix(self, scores: Array) -> Array:
        matrix = self.design(tuple(scores[: self.physical]))
        assert matrix is not None
        return matrix

    def frozen_at(self, scores: Array) -> "Hierarchy":
        """With the physical numbers held where they are."""
        matrix = self.matrix(scores)
        return replace(self, design=lambda _: matrix, physical=0)

    def _shape(self, scores: Array) -> tuple[float, float]:
        return (
            (self.value(self.discrepancy.ratio, scores), self.value(self.discrepancy.length, scores))
            if self.discrepancy
            else (0.0, 1.0)
        )

    def noise(self, scores: Array) -> Noise:
        unit = self._noise(*self._shape(scores))
        return Noise(unit.bands * self.value(self.readings.scale, scores), unit.mixing)

    @cached_property
    def _noise(self) -> Callable[[float, float], Noise]:
        return lru_cache(maxsize=4)(
            lambda ratio, length: self.readings.noise(ratio, length, self.discrepancy)
        )

    def _rows(self, matrix: Array) -> Array:
        count = len(self.readings.value)
        return np.column_stack([matrix[:count, self.columns], self.readings.value - matrix[:count, -1]])

    @cached_property
    def _low_rank(self) -> tuple[Array, Array]:
        """A fixed design as basis @ weights. Transport smooths, so the basis is usually far narrower."""
        rows = self._rows(self.matrix(np.zeros(0)))
        scales = np.concatenate(
            [
                np.zeros(0),
                *(np.full(t.size, np.linalg.norm(rows[:, self.slice_of(t)]) or 1) for t in self.terms),
            ]
        )
        right = truncated_svd(compress(rows[:, :-1] / scales), RANK_TOLERANCE)[2]
        return np.column_stack([(rows[:, :-1] / scales) @ right.T, rows[:, -1]]), scipy.linalg.block_diag(
            right * scales, np.eye(1)
        )

    @cached_property
    def _white_rows(self) -> Callable[[tuple[float, ...], tuple[float, float]], Array | None]:
        @lru_cache(maxsize=32 if self.physical else 4)  # one for each walker
        def white_rows(physical: tuple[float, ...], shape: tuple[float, float]) -> Array | None:
            whiten = self._noise(*shape).whiten
            if self.unknowns and not self.physical:
                return compress(whiten(self._low_rank[0])) @ self._low_rank[1]
            matrix = self.design(physical)
            return None if matrix is None else compress(whiten(self._rows(matrix)))

        return white_rows

    def _prior(self, term: Term, scores: Array) -> Gaussian:
        assert term.nodes is not None
        unit = _unit_factor(term.nodes, self.value(term.length, scores), term.mean is None)
        scale = np.full(term.size, self.value(term.scale, scores))
        if term.burst:
            scale *= Burst.envelope(
                np.array(term.nodes), *(self.value(size, scores) for size in vars(term.burst).values())
            )
        if term.pauses:
            scale *= np.hypot(term.pauses.active, self.value(term.pauses.rest, scores))
        return Gaussian(np.full(term.size, term.mean or 0.0), scale[:, None] * unit)

    def log_evidence(self, scores: Array) -> float:
        """log p(readings | scores), with every linear unknown integrated out."""
        rows = self._white_rows(tuple(scores[: self.physical]), self._shape(scores))
        if rows is None:
            return -np.inf
        sd, residual, spreads = self.value(self.readings.scale, scores), rows[:, -1], [rows[:, :0]]
        for term in self.terms:
            block = rows[:, self.slice_of(term)]
            residual = residual - (term.mean or 0.0) * block.sum(1)
            spreads.append(
                block @ self._prior(term, scores).factor
                if term.nodes
                else block * self.value(term.scale, scores)
            )
        root = absorb(np.eye(len(rows)), np.hstack(spreads).T / sd)
        white = scipy.linalg.solve_triangular(root, residual / sd, trans="T", check_finite=False)
        return float(
            self.noise(scores).log_normaliser - white @ white / 2 - np.log(np.abs(root.diagonal())).sum()
        )

    def log_density(self, scores: Array) -> float:
        """log p(readings, scores)"""
        if np.abs(scores).max(initial=0) > 8:
            return -np.inf
        return self.log_evidence(scores) - float(scores @ scores + len(scores) * np.log(2 * np.pi)) / 2

    def nuisance_prior(self, scores: Array) -> tuple[Array, Array]:
        """The mean and sd of each nuisance coefficient."""
        sizes = [term.size for term in self.nuisance]
        means, sds = (
            [term.mean or 0.0 for term in self.nuisance],
            [self.value(term.scale, scores) for term in self.nuisance],
        )
        return np.repeat(means, sizes), np.repeat(sds, sizes)

    def problem(self, scores: Array) -> Problem:
        """The linear problem at these scores, whitened and compressed: the nuisance terms are its model
        error."""
        rows = self._white_rows(tuple(scores[: self.physical]), self._shape(scores))
        assert rows is not None
        rows, count = rows / self.value(self.readings.scale, scores), sum(term.size for term in self.wanted)
        prior = Gaussian.independent(
            Gaussian(np.zeros(0), np.zeros((0, 0))), *(self._prior(term, scores) for term in self.wanted)
        )
        mean, sd = self.nuisance_prior(scores)
        return Problem(
            rows[:, :count],
            rows[:, -1],
            prior,
            1.0,
            Gaussian(rows[:, count:-1] @ mean, rows[:, count:-1] * sd),
        )

    @cached_property
    def work(self) -> float:
        """Rough floating-point operations of one density, so that effort can be set without a clock."""
        count, size = len(self.readings.value), len(self.columns) + 1
        rank = min(count, size if self.physical else self._low_rank[0].shape[1])
        shaping = sum(term.size**3 / 3 + 2 * rank * term.size**2 + 200 * term.size**2 for term in self.wanted)
        whitening = count * rank * (3 * rank + 100) if self.physical or self.discrepancy else 0
        return 5e6 + shaping + 3 * size * rank**2 + whitening
