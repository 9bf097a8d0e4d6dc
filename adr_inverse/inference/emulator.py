"""The design as a function of the uncertain numbers: a spline through full solves, refined where chains
go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ..arrays import Array, rms
from ..maps import Maps
from ..parallel import Team
from ..progress import log
from .chain import Chain
from .conditional import Conditional
from .mapped import Coding, MappedResponses, Solved, design_matrix
from .model import Model
from .sampler import CHAINS, Sample, advance
from .start import deconvolve

ALLOWED_ERROR = 0.2  # rms, in the log likelihood
TINY_ERROR = 0.01
WORST_ERROR = 0.5  # beyond which a run has not converged
PILOTS = 8
MOST_ROUNDS = 8
CLOSEST = 0.02  # between two solves, in prior sds; closer ones would make the spline ill-conditioned
RIVAL = 15.0  # log density below the best one's, within which another may be a mode that matters


@dataclass(frozen=True)
class Physics:
    """The site at scores of the uncertain numbers that take a solve, whose positions among all are `numbers`.

    `maps_at` gives the sources' maps, wherever the site `exists`. `complete_at` adds the initial state and
    the variants, and all ranks call it together.
    """

    numbers: list[int]
    exists: Callable[[Array], bool]
    maps_at: Callable[[Array], Maps]
    complete_at: Callable[[Array], Maps]

    @property
    def count(self) -> int:
        return len(self.numbers)


def _evenly(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Points of low discrepancy in the unit cube: multiples of the generalised golden ratio's powers."""
    ratio = np.roots([1, *[0] * (dimension - 1), -1, -1]).real.max()
    return (rng.random(dimension) + np.outer(np.arange(count), ratio ** -np.arange(1.0, dimension + 1))) % 1


class Emulator:
    """Starts from `points` spread over the prior, at which `maps` were solved."""

    def __init__(self, physics: Physics, coding: Coding, team: Team, rng: np.random.Generator) -> None:
        self.physics, self.coding, self.team, self.rng = physics, coding, team, rng
        wanted = 4 + 8 * physics.count
        spread = 1.3 * ndtri(0.01 + 0.98 * _evenly(30 * wanted, physics.count, rng))
        inside = filter(physics.exists, [np.zeros(physics.count), *spread])
        self.points = [point for _, point in zip(range(wanted), inside, strict=False)]
        self.maps = team.spread(physics.maps_at, self.points)
        self._values = [self._encoded(maps) for maps in self.maps]
        self._spline: Callable[[Array], Array] | None = None

    def _encoded(self, maps: Maps) -> Solved:
        return Solved(self.coding.encode(design_matrix(maps)), [(1.0, maps.receptors)])

    def __call__(self, numbers: Array) -> Solved | None:
        """At the scores of all the uncertain numbers."""
        from scipy.interpolate import RBFInterpolator

        if not self.physics.exists(scores := numbers[self.physics.numbers]):
            return None
        if self._spline is None:
            self._spline = RBFInterpolator(self.points, np.eye(len(self.points)), kernel="quintic", degree=2)
            self._table = np.array([own.vector for own in self._values])
        weights = self._spline(scores[None])[0]
        receptors = [(weight, own.receptors[0][1]) for weight, own in zip(weights, self._values, strict=True)]
        return Solved(weights @ self._table, receptors)

    def refine(self, found: Sample) -> float:
        """The rms error of the log likelihood at some of the draws. If too large, their solves are added.
        The draws that are farthest from any solve come first, and stand for all if their errors are tiny."""
        count, model, responses = self.physics.count, found.model, found.model.responses
        assert isinstance(responses, MappedResponses)
        numbers = self.physics.numbers
        checks = sorted(
            found.thinned(4 + 4 * count), key=lambda own: -self._gap(own[1].state.transport[numbers])
        )
        points, solved, errors = [draw.state.transport[numbers] for _, draw in checks], [], []
        for some in (slice(2 * count), slice(2 * count, None)):
            solved += self._solve(points[some])
            for (chain, draw), vector in zip(checks[some], solved[some], strict=True):
                cheap, scores = Conditional(model, draw.state, chain.reference), draw.state.transport
                design = responses.at(scores, frame=responses.with_errors(vector, scores))
                exact = Conditional(model, draw.state, chain.reference, None, design)
                errors.append(exact.log_evidence - cheap.log_evidence)
            if (error := rms(np.array(errors))) <= TINY_ERROR:
                break
        log.info("  reduced model from %d solves: log-likelihood error %.2g", len(self.points), error)
        if error <= ALLOWED_ERROR:
            return error
        known = len(self.points)
        for point, vector in zip(points, solved, strict=True):
            if self._is_new(point):
                self.points.append(point)
                self._values.append(vector)
        for point in points[: len(points) - (len(self.points) - known)]:
            # A posterior narrower than the spacing needs solves around it.
            if self._is_new(
                near := point + 3 * CLOSEST * self.rng.standard_normal(count)
            ) and self.physics.exists(near):
                self.points.append(near)
        fresh = self.points[len(self._values) :]
        self._values += self._solve(fresh)
        self._spline = None
        return error

    def _solve(self, points: list[Array]) -> list[Solved]:
        return self.team.spread(lambda point: self._encoded(self.physics.maps_at(point)), points)

    def _gap(self, point: Array) -> float:
        return float(np.linalg.norm(self.points - point, axis=1).min())

    def _is_new(self, point: Array) -> bool:
        return self._gap(point) > CLOSEST


def find_modes(
    model: Model, emulator: Emulator, starts: list[Array], seed: Sequence[int], team: Team
) -> list[Array]:
    """Scores of the numbers and the places, the most probable first, where pilot chains end. They begin at
    the `starts`, or if there are none at the best points."""
    count, own = model.responses.places.dimension, emulator.physics.numbers

    def misfit(point: Array) -> float:
        transport = np.pad(point, (0, model.responses.dimension - count))
        return deconvolve(model, transport, np.random.default_rng(seed))[0] + float(point @ point) / 2

    points = (starts * CHAINS)[: max(len(starts), CHAINS // 2)] or list(emulator.points)
    best = np.argsort(team.spread(misfit, points), kind="stable") if not starts else np.arange(len(points))
    chains = team.spread(
        lambda at: Chain.start(model, points[at], np.random.default_rng([*seed, at])), best[:PILOTS].tolist()
    )
    for number in range(MOST_ROUNDS):
        found = advance(model, chains, 12, team, np.minimum([0.2 * number, 0.2 * number + 0.2], 0.55))
        found = replace(found, draws=[own[6:] for own in found.draws])
        densities = found.stacked(
            lambda draw: draw.log_density - np.sum(draw.state.transport[:count] ** 2) / 2
        ).mean(1)
        order = np.argsort(-densities, kind="stable")
        if number >= 2:
            order = order[: max(CHAINS // 2, np.sum(densities > densities.max() - 2 * RIVAL))]
        found = Sample(model, [found.chains[at] for at in order], [found.draws[at] for at in order])
        chains = found.chains
        if emulator.refine(found) <= ALLOWED_ERROR and number >= 2:
            break
    modes = []
    for chain, draws, density in zip(chains, found.draws, densities[order], strict=True):
        centre, last = np.mean([draw.state.transport for draw in draws], axis=0), chain.scores(model)
        if density > densities.max() - RIVAL:
            modes.append(
                (last if model.surveys or not emulator.physics.exists(centre[own]) else centre)[:count]
            )
    return modes
