"""Causal time steps, each a polynomial in Z = (M + γΔt K)⁻¹M, so that one factorisation serves a scheme."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import eval_laguerre

from ..arrays import Array
from .system import System

_Z = Polynomial([0.0, 1.0])


@dataclass(frozen=True)
class Formula:
    """u⁺ = growth(Z) u + the response to a load whose history is linear over the step."""

    gamma: float
    growth: Polynomial

    @property
    def stages(self) -> int:
        return self.growth.degree()

    @cached_property
    def load_weights(self) -> Array:
        """The coefficients of (φ₁ − φ₂)(Z) and φ₂(Z), which weigh the history at the step's two ends."""
        first = self.gamma * _Z * ((1 - self.growth) // (1 - _Z))
        second = self.gamma * _Z * ((1 - first) // (1 - _Z))
        return np.array(
            [np.pad(p.coef, (0, self.stages + 1 - len(p.coef))) for p in (first - second, second)]
        )

    @property
    def mean_weights(self) -> Array:
        """The weights of a history's two ends in its mean over a step."""
        return self.load_weights.sum(1)

    def advance(
        self,
        system: System,
        length: float,
        states: Array,
        loads: Array | None = None,
        ends: Array | None = None,
        integrals: Array | None = None,
    ) -> Array:
        """One step of each of `states`, driven by its row of `loads` with the history `ends`, (states, 2).

        The states' integrals over the step, as the formula has them, are added to any `integrals`.
        """
        carry = np.zeros_like(states)
        for stage in range(self.stages, 0, -1):
            right = system.times_mass(carry + self.growth.coef[stage] * states)
            if loads is not None and ends is not None:
                right += length * (ends @ self.load_weights[:, stage])[:, None] * loads
            carry = system.solve(self.gamma * length, right)
            if integrals is not None:
                integrals += self.gamma * length * carry
        return carry + self.growth.coef[0] * states

    def retreat(self, system: System, length: float, functionals: Array) -> tuple[Array, Array]:
        """The transpose of `advance`: functionals of the new state as functionals of the old one, and as
        functionals of a load that is one at either end of the step, (2, functionals, unknowns)."""
        adjoint, carry = system.adjoint(), functionals
        earlier = self.growth.coef[0] * functionals
        pulled = np.zeros((2, *functionals.shape))
        for stage in range(1, self.stages + 1):
            solved = adjoint.solve_with_boundary(self.gamma * length, carry)
            for own, weight in zip(pulled, self.load_weights[:, stage], strict=True):
                own += length * weight * solved
            carry = adjoint.times_mass(solved)
            earlier += self.growth.coef[stage] * carry
        return earlier, pulled


def _laguerre(stages: int, gamma: float) -> Formula:
    """exp(−z) to order stages − 1, from the Laguerre generating function. L-stable for the γ used here."""
    return Formula(gamma, _Z * Polynomial(eval_laguerre(np.arange(stages), 1 / gamma))(1 - _Z))


NAMED = {"implicit-euler": Formula(1.0, _Z), "crank-nicolson": Formula(0.5, 2 * _Z - 1)}
FOURTH_ORDER = _laguerre(5, 0.25)
SEVENTH_ORDER = _laguerre(8, 0.16)
