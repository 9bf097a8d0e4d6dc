"""What the model at one typical draw says about its own fit."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, groups
from .linear import Linear

UNCONSTRAINED_SHARE = 0.7  # of the prior's sd


@dataclass(frozen=True)
class Checks:
    """For each reading: its `white` residual, and the mean square of those when its sensor is `left_out`. For
    each source and node: whether a Matérn prior is `unnarrowed` there."""

    white: Array
    left_out: Array
    unnarrowed: Array

    @classmethod
    def of(cls, linear: Linear, sensors: Array, nodes: Array, gaussian: list[bool]) -> "Checks":
        white, left_out = linear.whiten(linear.values - linear.fitted), np.zeros(len(sensors))
        for own in groups(sensors).values():
            left_out[own] = _left_out(linear.reach[own], white[own]) / len(own)
        unnarrowed = np.zeros((len(gaussian), len(nodes)), dtype=bool)
        for at in np.flatnonzero(gaussian):
            # Short wiggles are never resolved, so the test is on means over a twentieth of the run.
            window = np.abs(nodes[:, None] - nodes) <= np.ptp(nodes) / 40
            rows = at * len(nodes) + np.arange(len(nodes))
            before, after = (
                law.marginal(rows).predict(window).sd for law in (linear.prior, linear.posterior)
            )
            unnarrowed[at] = after > UNCONSTRAINED_SHARE * before
        return cls(white, left_out, unnarrowed)


def _left_out(block: Array, white: Array) -> float:
    """Leaving a sensor out needs no refit: its error is (I − H)⁻¹ r, where H = block blockᵀ is its part of
    the hat matrix."""
    if len(block) <= block.shape[1]:
        leverage, vectors = np.linalg.eigh(block @ block.T)
        shares = leverage * (vectors.T @ white) ** 2
    else:
        leverage, vectors = np.linalg.eigh(block.T @ block)
        shares = (vectors.T @ (block.T @ white)) ** 2
    return float(white @ white + np.sum(shares / np.maximum(1 - leverage, 1e-9)))
