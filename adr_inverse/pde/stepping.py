"""Causal time steps, each a polynomial in Z = (M + γΔt K)⁻¹M, so that one factorisation serves a scheme."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import eval_laguerre

from ..arrays import Array
from .system import System

_Z = Polynomial([0.0, 1.0])

type Forcing = Callable[[Array], Array]
"""The loads, from the weights of the step's two ends. They are linear in time."""


@dataclass(frozen=True)
class Formula:
    """The state at a share s of a step is growth(s)(Z) u. Stage j is Zʲu: the state after j implicit Euler
    steps of γΔt."""

    gamma: float
    growth: Callable[[float], Polynomial]

    def weights(self, share: float) -> Array:
        """Of the stages, in the state at that share of the step."""
        return self.growth(share).coef if share else np.eye(len(self.at_end))[0]

    @cached_property
    def at_end(self) -> Array:
        return self.weights(1.0)

    @cached_property
    def in_mean(self) -> Array:
        """The stages' weights in the mean state of a step. With them its mass balances exactly."""
        return (self.gamma * _Z * ((1 - self.growth(1.0)) // (1 - _Z))).coef

    @cached_property
    def ends(self) -> Array:
        """The weights of a step's two ends in a history at each stage: (stages, 2)."""
        shares = self.gamma * np.arange(len(self.at_end))
        return np.column_stack([1 - shares, shares])

    def stages(self, system: System, length: float, states: Array, loads: Forcing | None) -> Iterator[Array]:
        yield states
        for ends in self.ends[1:]:
            right = system.times_mass(states)
            if loads:
                right += loads(self.gamma * length * ends)
            yield (states := system.solve(self.gamma * length, right))

    def retreat(
        self, system: System, length: float, functionals: Array, read: Callable[[int, Array], None]
    ) -> tuple[Array, Array]:
        """The transpose of a step: functionals of the new state as functionals of the old one, and of the
        loads at the step's two ends, (2, functionals, unknowns). `read` adds those of a stage in place."""
        adjoint, carry, pulled = system.adjoint(), np.zeros(1), np.zeros((2, *functionals.shape))
        for stage in range(len(self.at_end) - 1, -1, -1):
            read(stage, now := carry + self.at_end[stage] * functionals)
            if stage:
                solved = adjoint.solve_with_boundary(self.gamma * length, now)
                pulled += self.gamma * length * self.ends[stage, :, None, None] * solved
                carry = adjoint.times_mass(solved)
        return now, pulled


def _laguerre(stages: int, gamma: float) -> Formula:
    """exp(−sz) to order stages − 1, from the Laguerre generating function. L-stable for the γ used here."""
    orders = np.arange(stages)
    return Formula(gamma, cache(lambda s: _Z * Polynomial(eval_laguerre(orders, s / gamma))(1 - _Z)))


NAMED = {
    "implicit-euler": Formula(1.0, lambda s: 1 + s * (_Z - 1)),
    "crank-nicolson": Formula(0.5, lambda s: 1 + 2 * s * (_Z - 1)),
}
FOURTH_ORDER = _laguerre(5, 0.25)
SEVENTH_ORDER = _laguerre(8, 0.16)
