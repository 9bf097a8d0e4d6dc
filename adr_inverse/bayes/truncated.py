"""A Gaussian restricted to nonnegative values of some components.

The sampler is Hamiltonian Monte Carlo that reflects at the walls. Expectation propagation supplies only its
start and its mass matrix, so the chains have the exact law even where that approximation is poor.
"""

import logging
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ..arrays import Array
from .expectation_propagation import Approximation, propagate
from .gaussian import Gaussian

logger = logging.getLogger(__name__)

WARM_UP = 25
DURATION = 1.7  # of a trajectory; a free component forgets its start after π / 2
ACCEPTANCE = 0.85
MOST_STEPS = 400
NO_ROOM = "The Gaussian gives no probability to nonnegative values of the constrained components."


@dataclass(frozen=True)
class _Walls:
    """The components `rows` as `sd * (offsets + normals @ z)`, for z = basisᵀ w and x = mean + factor @ w."""

    rows: Array
    sd: Array
    offsets: Array
    normals: Array
    basis: Array

    @staticmethod
    def of(gaussian: Gaussian, constrained: Array) -> "_Walls":
        constrained, sd = np.asarray(constrained), gaussian.sd
        if constrained.dtype != bool or constrained.shape != (gaussian.size,):
            raise ValueError(f"constrained must be a boolean mask of size {gaussian.size}.")
        if not (np.isfinite(gaussian.mean).all() and np.isfinite(sd).all()):
            raise ValueError("The Gaussian must be finite.")
        if (gaussian.mean[constrained & (sd == 0)] < 0).any():
            raise ValueError(NO_ROOM)
        rows = np.flatnonzero(constrained & (sd > 0))
        normals = gaussian.factor[rows] / sd[rows, None]
        if normals.shape[1] > len(rows):
            basis, triangle = np.linalg.qr(normals.T)
            signs = np.where(triangle.diagonal() < 0, -1.0, 1.0)
            basis, normals = basis * signs, triangle.T * signs
        else:
            basis = np.eye(normals.shape[1])
        return _Walls(rows, sd[rows], gaussian.mean[rows] / sd[rows], normals, basis)


class _Billiard:
    """The restricted law in coordinates u, z = origin + axes @ u, in which its approximation is N(0, I).

    The potential is slope · u + curvature · u² / 2, and the walls are gaps + normals @ u >= 0.
    """

    def __init__(self, walls: _Walls, approximation: Approximation) -> None:
        inverse = scipy.linalg.lapack.dtrtri(approximation.root)[0]
        self.curvature, self.rotation = np.linalg.eigh(inverse.T @ inverse)
        self.origin, self.axes = approximation.mean, inverse @ self.rotation
        self.slope = self.origin @ self.axes
        normals = walls.normals @ self.axes
        self.widths = np.linalg.norm(normals, axis=1)
        self.normals = normals / self.widths[:, None]
        self.gaps = (walls.offsets + walls.normals @ self.origin) / self.widths
        self.mirrors = 2 * self.normals @ self.normals.T

    def distances(self, position: Array) -> Array:
        return self.gaps + position @ self.normals.T

    def inside(self) -> Array:
        """The origin, or if that is beyond a wall, the nearest point that is clear of all walls."""
        if self.gaps.min() > 0:
            return np.zeros(len(self.origin))
        from scipy.optimize import nnls

        # Lawson and Hanson's reduction of a least-distance problem to nonnegative least squares.
        matrix = np.vstack([self.normals.T, 1e-3 - self.gaps])
        target = np.r_[np.zeros(len(self.origin)), 1.0]
        residual = matrix @ nnls(matrix, target, maxiter=30 * len(self.gaps))[0] - target
        if residual[-1] > -1e-12 or self.distances(-residual[:-1] / residual[-1]).min() <= 0:
            raise ValueError(NO_ROOM)
        return -residual[:-1] / residual[-1]

    def energy(self, position: Array, velocity: Array) -> Array:
        return (position * (self.slope + self.curvature * position / 2) + velocity**2 / 2).sum(axis=1)

    def drift(self, position: Array, stride: Array, distances: Array) -> Array:
        """Move each chain by `stride`, reflecting at the walls. All three arrays change in place.

        Returns which chains were still reflecting when the limit was reached.
        """
        approach = stride @ self.normals.T
        position += stride
        distances += approach
        chains = np.arange(len(position))
        starts = chains * len(self.gaps)
        # Mirroring the end point in the first wall that was crossed gives the end of the reflected path.
        state = np.stack([distances, approach])
        (ends, rates), flat = state, state.reshape(2, -1)
        hits, sizes = [], []
        for _ in range(1000 + 10 * len(self.gaps)):
            first = (ends / np.minimum(rates, -1e-100)).argmax(axis=1)
            size = flat.take(starts + first, axis=1)
            crossed = size[0] < 0
            if not np.count_nonzero(crossed):
                break
            size *= crossed
            state -= size[:, :, None] * self.mirrors.take(first, axis=0)
            hits.append(first)
            sizes.append(size)
        if hits:
            change = 2 * np.transpose(sizes, (2, 1, 0)) @ self.normals[np.transpose(hits)]
            position -= change[:, 0]
            stride -= change[:, 1]
        distances[:] = ends
        return crossed

    def advance(self, position: Array, steps: int, rng: np.random.Generator) -> tuple[Array, float]:
        """One trajectory and Metropolis test per chain: the new positions and the mean acceptance."""
        # Drawn before the rotation, whose columns are arbitrary where curvatures are equal.
        velocity = rng.standard_normal(position.shape) @ self.rotation
        step = DURATION / steps * rng.uniform(0.7, 1.3, (len(position), 1))
        proposal, distances = position.copy(), self.distances(position)
        pull, stiffness = step**2 * self.slope, step**2 * self.curvature
        stride = step * velocity - (pull + stiffness * proposal) / 2
        failed = np.zeros(len(position), dtype=bool)
        for _ in range(steps):
            failed |= self.drift(proposal, stride, distances)
            kick = pull + stiffness * proposal
            stride -= kick
        gain = self.energy(position, velocity) - self.energy(proposal, (stride + kick / 2) / step)
        failed |= self.distances(proposal).min(axis=1) < 0
        chance = np.where(failed, 0.0, np.exp(np.minimum(gain, 0)))
        accepted = rng.random(len(position)) < chance
        return np.where(accepted[:, None], proposal, position), float(chance.mean())

    def run(self, rng: np.random.Generator, chains: int, draws: int) -> Array:
        """(chains, draws, dimension) positions, after a warm-up that chooses the number of leapfrog steps."""
        position = np.tile(self.inside(), (chains, 1))
        # Whole numbers of steps keep rounding errors in the input from feeding back through the tuning.
        steps = 4 + np.sqrt(len(self.gaps))
        for turn in range(WARM_UP):
            position, acceptance = self.advance(position, round(steps), rng)
            steps = np.clip(steps * np.exp(2 * (ACCEPTANCE - acceptance) / np.sqrt(1 + turn)), 4, MOST_STEPS)
        logger.debug("Each trajectory has %d leapfrog steps.", round(steps))
        positions = np.empty((chains, draws, position.shape[1]))
        for draw in range(draws):
            position, _ = self.advance(position, round(steps), rng)
            positions[:, draw] = position
        return positions


def approximate_nonnegative(gaussian: Gaussian, constrained: Array) -> tuple[Gaussian, float]:
    """A Gaussian close to the law of x given x[constrained] >= 0, and an estimate of that event's log P.

    Both come from expectation propagation. The mean, covariance and log P are exact when the constrained
    components are independent. Strong correlation biases log P: by about −0.1 for six smooth components.
    """
    walls = _Walls.of(gaussian, constrained)
    if not len(walls.rows):
        return gaussian, 0.0
    approximation = propagate(walls.offsets, walls.normals, tolerance=1e-4)
    if (walls.offsets + walls.normals @ approximation.mean).min() <= 0:
        _Billiard(walls, approximation).inside()  # raises if the walls leave no room
    seen = gaussian.factor @ walls.basis
    factor = scipy.linalg.solve_triangular(approximation.root, seen.T, trans="T").T
    if walls.basis.shape[0] > walls.basis.shape[1]:
        unseen = gaussian.factor - seen @ walls.basis.T
        unseen[walls.rows] = 0
        factor = factor @ walls.basis.T + unseen
    return Gaussian(gaussian.mean + seen @ approximation.mean, factor), approximation.log_probability


def sample_nonnegative(
    gaussian: Gaussian, constrained: Array, rng: np.random.Generator, chains: int, draws: int
) -> Array:
    """Markov chains, (chains, draws, gaussian.size), with the law of x given x[constrained] >= 0.

    `constrained` is a boolean mask. The warm-up is not returned. The other components are drawn afterwards
    from their conditional law, so they do not slow the chains.
    """
    if chains < 1 or draws < 1:
        raise ValueError("Sampling needs at least one chain and one draw.")
    walls = _Walls.of(gaussian, constrained)
    if not len(walls.rows):
        return gaussian.sample(rng, chains * draws).reshape(chains, draws, gaussian.size)
    billiard = _Billiard(walls, propagate(walls.offsets, walls.normals, tolerance=0.02))
    positions = billiard.run(rng, chains, draws).reshape(chains * draws, -1)
    scores = rng.standard_normal((chains * draws, len(walls.basis)))
    scores += (billiard.origin + positions @ billiard.axes.T - scores @ walls.basis) @ walls.basis.T
    samples = gaussian.mean + scores @ gaussian.factor.T
    # The same values without the cancellation against a mean that is far below zero.
    samples[:, walls.rows] = np.maximum(billiard.distances(positions), 0) * billiard.widths * walls.sd
    return samples.reshape(chains, draws, gaussian.size)
