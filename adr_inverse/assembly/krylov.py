"""Shift-and-invert Arnoldi: reduce M u′ + K u = 0 about one start field to y′ = −A y."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..pde.linalg import multiply, total
from ..pde.system import System

FIRST_CHECK = 10
BREAKDOWN = 1e-13


@dataclass(frozen=True)
class Reduced:
    """The start field is `start @ basis`, and `rates` is A."""

    basis: Array
    rates: Array
    start: Array


type Trial = Callable[[Array, Array], Array]


class _Process:
    def __init__(self, field: Array, norm: float, most: int, trial: Trial) -> None:
        self.basis = np.empty((most + 1, len(field)))  # pages that are never touched take no memory
        self.basis[0] = field / (norm or 1)
        self.hessenberg = np.zeros((most + 1, most))
        self.norm, self.trial = norm, trial
        self.previous: Array | None = None
        self.result = None if norm else Reduced(self.basis[:1], np.zeros((1, 1)), np.zeros(1))

    def check(self, size: int, shift: float, exact: bool, tolerance: float, watched: Array | None) -> None:
        """Accept the basis once the `trial` states, (…, size), no longer change as it grows."""
        rates = (np.linalg.inv(self.hessenberg[:size, :size]) - np.eye(size)) / shift
        start = self.norm * np.eye(1, size)[0]
        with np.errstate(all="ignore"):  # a basis that is too small may be unstable
            states = self.trial(rates, start).reshape(-1, size)
            change = states.copy()
            if self.previous is not None:
                change[:, : self.previous.shape[1]] -= self.previous
            norms = np.linalg.norm(states, axis=1)
            # A field that has all but left the domain need only be right on the scale of what entered.
            floor = max(0.01 * norms.max(initial=0), 1e-8 * self.norm * min(shift, 1.0))
            settled = (np.linalg.norm(change, axis=1) <= tolerance * np.maximum(norms, floor)).all()
            if settled and watched is not None:
                faint = 1e-6 * norms.max(initial=0) * np.abs(watched).max(initial=0)
                settled = np.abs(change @ watched).max(initial=0) <= tolerance * max(
                    np.abs(states @ watched).max(initial=0), faint
                )
        self.previous = states
        if np.isfinite(norms).all() and (exact or settled):
            self.result = Reduced(self.basis[:size], rates, start)


def reduce(system: System, fields: Array, trials: list[Trial], shift: float, most: int, tolerance: float,
           probes: Any = None) -> list[Reduced | None]:  # fmt: skip
    """One reduced model for each of `fields`, or None where `most` vectors are too few.

    The processes advance together, so that their solves form a block. With `probes`, the error is controlled
    at those too, where the field may be far below its peak.
    """
    team = system.team
    norms = np.sqrt(total(team, np.sum(fields * multiply(system.gram, fields), axis=1)))
    processes = [
        _Process(field, norm, most, trial) for field, norm, trial in zip(fields, norms, trials, strict=True)
    ]
    next_check = FIRST_CHECK
    for size in range(1, most + 1):
        active = [process for process in processes if process.result is None]
        if not active:
            break
        block = system.solve(
            shift, system.times_mass(np.array([process.basis[size - 1] for process in active]))
        )
        lengths = _orthogonalise(system, active, block, size)
        for process, vector, length in zip(active, block, lengths, strict=True):
            exact = length <= BREAKDOWN * np.abs(process.hessenberg[:size, size - 1]).max()
            process.hessenberg[size, size - 1] = length
            np.divide(vector, length or 1, out=process.basis[size])
            if exact or size in (next_check, most):
                watched = None if probes is None else total(team, _probe(probes, process.basis[:size]))
                process.check(size, shift, exact, tolerance, watched)
        if size == next_check:
            next_check += max(4, size // 8)
    return [process.result for process in processes]


def _probe(probes: Any, basis: Array) -> Array:
    used = np.unique(probes.indices)
    return (probes[:, used] @ basis[:, used].T).T


def probe(system: System, probes: Any, basis: Array) -> Array:
    """The probes' values of each field: (fields, probes)."""
    return total(system.team, _probe(probes, basis))


def _orthogonalise(system: System, active: list[_Process], block: Array, size: int) -> Array:
    """Gram–Schmidt in the mass inner product, in place. Returns the lengths of what is left.

    The last two vectors hold most of a new one, so a pass over those comes first and one full pass then
    suffices, unless it too removes much.
    """
    for first in (max(size - 2, 0), 0, 0, 0):
        weighted = multiply(system.gram, block)
        products = [
            np.r_[p.basis[first:size] @ w, v @ w] for p, v, w in zip(active, block, weighted, strict=True)
        ]
        sums = total(system.team, np.array(products))
        for process, vector, row in zip(active, block, sums[:, :-1], strict=True):
            vector -= row @ process.basis[first:size]
            process.hessenberg[first:size, size - 1] += row
        left = sums[:, -1] - np.sum(sums[:, :-1] ** 2, axis=1)
        if first == 0 and (left >= 0.5 * sums[:, -1]).all():
            break
    return np.sqrt(np.maximum(left, 0))
