"""Make the likelihood of a few physical numbers cheap: find its peak with full solves, then interpolate the
design where the posterior lies, and check the interpolant there against further full solves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..progress import log
from .hierarchy import Design, Hierarchy
from .sampling import REACH, Draws, climb, laplace, weigh
from .selection import Fit

type Solve = Callable[[Sequence[Array]], list[Array | None]]
"""Full solves: the design at each of several vectors of physical scores, or None where there is none."""

ALLOWED_ERROR = 0.2  # rms, in the log-likelihood
MOST_ROUNDS = 8
MOST_NEWTON_STEPS = 20


def _at(hierarchy: Hierarchy, matrix: Array | None) -> Hierarchy:
    return replace(hierarchy, design=lambda _: matrix)


def best_start(hierarchy: Hierarchy, solve: Solve, first: Array, rng: np.random.Generator) -> Array:
    """The best of `first` and points spread over the prior, each with its scales roughly fitted."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    size = hierarchy.physical
    points = [first, *(1.2 * ndtri(0.02 + 0.96 * qmc.Halton(size, rng=rng).random(4 + 3 * size)))]
    peaks = []
    for point, matrix in zip(points, solve(points), strict=True):
        if matrix is not None:
            fixed = replace(_at(hierarchy, matrix), physical=0)
            scales, height = climb(fixed.log_density, np.zeros(fixed.dimension), steps=12)
            peaks.append((height - point @ point / 2, np.r_[point, scales]))
    return max(peaks, key=lambda peak: peak[0])[1]


def find_peak(hierarchy: Hierarchy, solve: Solve, scores: Array) -> Fit:
    """Gauss–Newton in a trust region. The fit's design is the linearisation at the peak."""
    size, radius = hierarchy.physical, 0.7
    base = solve([scores[:size]])[0]
    for _ in range(MOST_NEWTON_STEPS):
        assert base is not None
        centre, step = scores[:size], 2e-3
        nearby = solve(list(centre + step * np.eye(size)))
        slopes = np.array(
            [np.zeros_like(base) if matrix is None else (matrix - base) / step for matrix in nearby]
        )
        linear = replace(hierarchy, design=_linear(centre, base, slopes))
        scores, height = _refit_scales(hierarchy, base, scores)
        while radius > 1e-3:
            box = np.tile([-REACH, REACH], (len(scores), 1))
            box[:size] = np.clip(centre[:, None] + [-radius, radius], -REACH, REACH)
            trial, hoped = climb(linear.log_density, scores, box, steps=30)
            if hoped < height + 0.1:
                return Fit(linear, scores)
            matrix = solve([trial[:size]])[0]
            trial, reached = (
                _refit_scales(hierarchy, matrix, trial) if matrix is not None else (trial, -np.inf)
            )
            moved = np.abs(trial[:size] - centre).max()
            radius = (
                min(max(radius, 2 * moved), 2.0) if reached - height > 0.5 * (hoped - height) else moved / 2
            )
            if reached > height:
                log.info("  the log-likelihood rose by %.3g", reached - height)
                scores, base = trial, matrix
                break
        else:
            break
    return Fit(linear, scores)


def _refit_scales(hierarchy: Hierarchy, matrix: Array, scores: Array) -> tuple[Array, float]:
    fixed, physical = _at(hierarchy, matrix), scores[: hierarchy.physical]
    scales, height = climb(
        lambda rest: fixed.log_density(np.r_[physical, rest]), scores[hierarchy.physical :], steps=15
    )
    return np.r_[physical, scales], height


def _linear(centre: Array, base: Array, slopes: Array) -> Design:
    return lambda physical: base + np.tensordot(np.array(physical) - centre, slopes, 1)


def interpolate(points: Array, matrices: list[Array], centre: Array, root: Array) -> Design:
    """A polyharmonic spline through the `matrices`, in coordinates whitened by `root`, on their principal
    components."""
    from scipy.interpolate import RBFInterpolator

    mean = np.mean(matrices, axis=0)
    changes = np.array([(matrix - mean).ravel() for matrix in matrices])
    # Each column counts alike, whatever its units.
    scaled = changes / np.tile(np.abs(matrices).max((0, 1)) + 1e-300, len(mean))
    values, vectors = np.linalg.eigh(scaled @ scaled.T)
    vectors = vectors[:, values >= 1e-11 * values[-1]]
    components, whiten = vectors.T @ changes, np.linalg.inv(root).T
    spline = RBFInterpolator((points - centre) @ whiten, vectors, kernel="quintic", degree=2)
    return lambda physical: (
        mean + (spline((np.array([physical]) - centre) @ whiten) @ components).reshape(mean.shape)
    )


@dataclass(frozen=True)
class Surrogate:
    """`error` is the rms error of the log-likelihood at posterior draws that the interpolant had not seen."""

    hierarchy: Hierarchy
    draws: Draws
    error: float
    solves: int


def build(fit: Fit, solve: Solve, rng: np.random.Generator) -> Surrogate:
    hierarchy, size = fit.hierarchy, fit.hierarchy.physical
    proposal = laplace(hierarchy.log_density, fit.scores)
    centre, root = proposal.centre[:size], proposal.root[:size, :size]
    directions = rng.standard_normal(((size + 1) * (size + 2) * 3 // 4 + 3, size))
    lengths = np.linspace(1.2, np.sqrt(size) + 2.2, len(directions))[:, None]
    offsets = (
        lengths * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        if size > 1
        else lengths * (-1) ** np.arange(len(lengths))[:, None]
    )
    wanted = [centre, *np.clip(centre + offsets @ root.T, -REACH, REACH)]
    known = [
        (point, matrix) for point, matrix in zip(wanted, solve(wanted), strict=True) if matrix is not None
    ]
    while len(known) < len(wanted):  # some lay where the model does not exist
        extra = list(centre + rng.standard_normal((len(wanted) - len(known), size)) @ root.T)
        known += [
            (point, matrix) for point, matrix in zip(extra, solve(extra), strict=True) if matrix is not None
        ]

    def current() -> Hierarchy:
        return replace(
            hierarchy,
            design=interpolate(np.array([point for point, _ in known]), [m for _, m in known], centre, root),
        )

    for _ in range(MOST_ROUNDS):
        cheap = current()
        draws = weigh(cheap.log_density, proposal, rng, 40, 700)
        assert draws.proposal is not None
        proposal = draws.proposal.refitted(draws.points, draws.weights, draws.effective)
        # Flattened weights send some checks to the tails, where an interpolant is weakest.
        flat = np.sqrt(draws.weights) + 1e-300
        checks = draws.points[rng.choice(len(flat), 4 + 2 * size, replace=False, p=flat / flat.sum())]
        solved = [
            (scores, matrix)
            for scores, matrix in zip(checks, solve(list(checks[:, :size])), strict=True)
            if matrix is not None
        ]
        errors = [
            _at(hierarchy, matrix).log_evidence(scores) - cheap.log_evidence(scores)
            for scores, matrix in solved
        ]
        known += [(scores[:size], matrix) for scores, matrix in solved]
        error = float(np.sqrt(np.mean(np.square(errors)))) if errors else np.inf
        log.info("  reduced model from %d solves: log-likelihood error %.2g", len(known), error)
        if error <= ALLOWED_ERROR:
            break
    return Surrogate(current(), replace(draws, proposal=proposal), error, len(known))
