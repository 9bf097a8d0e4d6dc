"""Explore a density of a few standardised variables: its peak, weighted draws, and Markov chains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from ..arrays import Array
from ..progress import log
from .convergence import effective_size, r_hat

type LogDensity = Callable[[Array], float]
REACH = 7.0
DEGREES_OF_FREEDOM = 5
CONVERGED_R_HAT = 1.05
WALKERS = 12


def climb(
    density: LogDensity, start: Array, box: Array | None = None, steps: int = 60
) -> tuple[Array, float]:
    """A local maximum and the density there. `box` is (variables, 2)."""
    from scipy.optimize import minimize

    if not len(start):
        return start, density(start)
    box = np.tile([-REACH, REACH], (len(start), 1)) if box is None else box
    # Its first step has length one. Shorter units keep that from leaping a narrow peak.
    unit = 0.3
    options = {"maxiter": steps, "eps": 1e-5, "ftol": 1e-7, "gtol": 1e-2}
    found = minimize(
        lambda x: -max(density(unit * x), -1e12),
        np.clip(start, *box.T) / unit,
        method="L-BFGS-B",
        bounds=box / unit,
        options=options,
    )  # type: ignore[call-overload]
    return unit * found.x, -found.fun


@dataclass(frozen=True)
class Student:
    """A multivariate t law, whose heavy tails make it a safe proposal."""

    centre: Array
    root: Array

    def sample(self, rng: Any, count: int) -> Array:
        normal = rng.standard_normal((count, len(self.centre))) @ self.root.T
        return self.centre + normal / np.sqrt(
            rng.chisquare(DEGREES_OF_FREEDOM, (count, 1)) / DEGREES_OF_FREEDOM
        )

    def log_density(self, points: Array) -> Array:
        size, freedom = len(self.centre), DEGREES_OF_FREEDOM
        distance = np.sum(np.linalg.solve(self.root, (points - self.centre).T) ** 2, axis=0)
        constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2) - size * np.log(freedom * np.pi) / 2
        return (
            constant
            - np.log(self.root.diagonal()).sum()
            - (freedom + size) / 2 * np.log1p(distance / freedom)
        )

    def refitted(self, points: Array, weights: Array, effective: float) -> "Student":
        """Moved towards the weighted points, as far as their `effective` number warrants."""
        trust, mean = effective / (effective + len(self.centre) + 2), weights @ points
        spread = (points - mean).T * weights @ (points - mean)
        return Student(
            trust * mean + (1 - trust) * self.centre,
            np.linalg.cholesky(trust * spread + (1 - trust) * self.root @ self.root.T),
        )


def laplace(density: LogDensity, peak: Array) -> Student:
    """The curvature about `peak`, by differences over about one sd, where it matters for sampling."""
    size = len(peak)
    steps, top, axes = np.ones(size), density(peak), np.eye(size)
    for at in range(size):
        for _ in range(12):
            drop = 2 * top - density(peak + steps[at] * axes[at]) - density(peak - steps[at] * axes[at])
            if drop < 2:
                break
            steps[at] /= 2.0 ** np.clip(np.round(np.log2(drop) / 2), 1, 3)
    # On a grid, so that round-off in the search leaves no trace in the draws.
    centre = np.round(4 * peak / steps) * steps / 4
    top, moves = density(centre), axes * steps

    def fall(move: Array) -> float:
        return float(np.clip(2 * top - density(centre + move) - density(centre - move), -50, 50))

    curvature = np.diag([fall(move) for move in moves])
    for i in range(size):
        for j in range(i):
            curvature[i, j] = curvature[j, i] = (
                fall(moves[i] + moves[j]) - curvature[i, i] - curvature[j, j]
            ) / 2
    values, vectors = np.linalg.eigh(curvature)
    precision = (vectors * np.maximum(np.abs(values), 1e-3)) @ vectors.T / np.outer(steps, steps)
    values, vectors = np.linalg.eigh(precision)
    return Student(centre, np.linalg.cholesky((vectors / np.maximum(values, 1.0)) @ vectors.T))


@dataclass(frozen=True)
class Draws:
    """Weighted points, (count, variables). `chains` are the same points as (chains, draws, variables)."""

    points: Array
    weights: Array
    proposal: Student | None = None
    log_evidence: float = np.nan
    chains: Array | None = None

    @property
    def effective(self) -> float:
        return float(1 / np.sum(self.weights**2))

    def resample(self, rng: np.random.Generator, count: int) -> Array:
        """Equally weighted points, by systematic resampling."""
        places = np.searchsorted(np.cumsum(self.weights), (rng.random() + np.arange(count)) / count)
        return self.points[np.minimum(places, len(self.points) - 1)]


def weigh(
    density: LogDensity, proposal: Student, rng: np.random.Generator, wanted: int, budget: int
) -> Draws:
    """Adaptive importance sampling, until `wanted` effective draws or `budget` densities."""
    batch = min(40 + 20 * len(proposal.centre), budget)
    proposals, points, values = [], np.zeros((0, len(proposal.centre))), np.zeros(0)
    while True:
        proposals.append(proposal)
        fresh = proposal.sample(rng, batch)
        points, values = np.vstack([points, fresh]), np.r_[values, [density(point) for point in fresh]]
        ratios = (
            values
            - logsumexp([each.log_density(points) for each in proposals], axis=0)
            + np.log(len(proposals))
        )
        draws = Draws(
            points,
            np.exp(ratios - logsumexp(ratios)),
            proposal,
            float(logsumexp(ratios) - np.log(len(points))),
        )
        if draws.effective >= wanted or len(points) + batch > budget:
            return draws
        proposal = proposal.refitted(points, draws.weights, draws.effective)


type Jump = Callable[[Array, Any], tuple[Array, Array]]
"""A Metropolis proposal for many points at once: the new points, and log q(old | new) − log q(new | old)."""


def run_chains(
    density: LogDensity,
    start: Draws,
    rng: np.random.Generator,
    watched: int,
    wanted: int,
    budget: int,
    jump: Jump | None = None,
) -> Draws:
    """emcee, with differential evolution and draws from a fitted proposal, of all variables or of a few.

    The first third of each chain is dropped, and the proposal is refitted at ever longer intervals. The run
    goes on until the first `watched` variables have `wanted` effective draws and an R-hat below
    CONVERGED_R_HAT, or until `budget` densities.
    """
    import emcee

    assert start.proposal is not None
    proposal, size = start.proposal, start.points.shape[1]
    walkers = max(WALKERS, size + 3)

    def independent(points: Array, random: Any) -> tuple[Array, Array]:
        fresh = proposal.sample(random, len(points))
        return fresh, proposal.log_density(points) - proposal.log_density(fresh)

    def partial(points: Array, random: Any) -> tuple[Array, Array]:
        chosen = (
            np.arange(size) < watched if random.rand() < 0.4 else random.permutation(size) < max(size // 3, 1)
        )
        precision = np.linalg.inv(proposal.root @ proposal.root.T)
        covariance = np.linalg.inv(precision[chosen][:, chosen])
        centres = (
            proposal.centre[chosen]
            - (points - proposal.centre)[:, ~chosen] @ precision[~chosen][:, chosen] @ covariance
        )
        offsets, fresh = Student(np.zeros(chosen.sum()), np.linalg.cholesky(covariance)), points.copy()
        fresh[:, chosen] = centres + offsets.sample(random, len(points))
        return fresh, offsets.log_density(points[:, chosen] - centres) - offsets.log_density(
            fresh[:, chosen] - centres
        )

    jumps = [(independent, 0.5), (partial, 0.25), *([(jump, 0.25)] if jump else [])]
    moves = [(emcee.moves.MHMove(each), weight) for each, weight in jumps]
    sampler = emcee.EnsembleSampler(
        walkers, size, density, moves=[*moves, (emcee.moves.DEMove(sigma=0.3, live_dangerously=True), 0.2)]
    )
    state = emcee.State(
        start.resample(rng, walkers), random_state=np.random.RandomState(rng.integers(2**32)).get_state()
    )
    while True:
        state = sampler.run_mcmc(state, max(30, sampler.iteration // 4), skip_initial_state_check=True)
        chains = sampler.get_chain(discard=sampler.iteration // 3).swapaxes(0, 1)
        points = chains.reshape(-1, size)
        weights = np.full(len(points), 1 / len(points))
        proposal = proposal.refitted(points, weights, len(points) / 10)
        least, worst = np.min(effective_size(chains[..., :watched])), np.max(r_hat(chains[..., :watched]))
        log.info("  %d draws, %.0f effective, R-hat %.3f", len(points), least, worst)
        if (least >= wanted and worst < CONVERGED_R_HAT) or walkers * sampler.iteration >= budget:
            return Draws(points, weights, proposal, start.log_evidence, chains)
