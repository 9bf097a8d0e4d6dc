"""Where the chains start when sources roam: a greedy least-squares search, with non-negative histories.

It takes the noise's shape from the prior, so it finds only what stands out. The chains find the rest, and
undo its errors.
"""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from ..arrays import Array
from ..parallel import Team
from .conditional import Conditional
from .emulator import RIVAL
from .model import Model
from .responses import Impossible
from .start import without_sources
from .terms import Events, Matern

KNOTS = {False: 48, True: 5}  # of a history; under a wind, more would follow the eddies
TRIED = 4  # of the survey's peaks, for each source
STEPS = 12  # of Gauss–Newton, at most
NUDGE = 2e-3  # of a score, for a slope
FARTHEST = 3.5  # score
PRICE = 8.0  # of a source, in log likelihood; each knot that it uses costs one more
LEAST_GAIN = 0.04  # for each reading, since their errors are correlated in ways that this leaves out
APART = 5.0  # scores times a survey's cells, which is about two cells: nearer places are one mode
ROUNDS = 3


@dataclass(frozen=True)
class Trial:
    """Scores of the transport at which the `sources` are fitted, with the noise of the `reference` signal.

    Once it is solved, `misfit` is minus the log posterior, and `knots` are above zero.
    """

    transport: Array
    sources: tuple[int, ...]
    reference: Array
    misfit: float = math.inf
    knots: int = 0


@dataclass(frozen=True)
class _Solution:
    """`given` is the law without the sources, and `white` the whitened columns of the knots above zero.
    `variance` is the residual's mean square."""

    trial: Trial
    given: Conditional
    white: Array
    coefficients: Array
    variance: float


class _Locator:
    """The transport's errors can mimic a missing source, so they stay at zero until it is told to `free`
    them."""

    def __init__(self, model: Model, transport: Array, rng: np.random.Generator, team: Team) -> None:
        self.model, self.rng, self.team, self.places = model, rng, team, model.responses.places
        self.given, self.free = without_sources(model, transport), False
        self.bases = {
            term.source: _basis(term, KNOTS[model.noise.dear])
            for term in model.terms
            if isinstance(term, Events | Matern)
        }

    def _solved(self, trial: Trial) -> _Solution:
        from scipy.optimize import nnls

        state, count = replace(self.given.state, transport=trial.transport), self.model.count
        given = self.given = Conditional(self.given.model, state, trial.reference, self.given)
        blocks = [given.design.view(source).times(self.bases[source])[:count] for source in trial.sources]
        sizes = [np.abs(own).max() + 1e-200 for own in blocks]
        white = given.whitening.covariance.whiten(
            np.hstack([np.zeros((count, 0)), *map(np.divide, blocks, sizes)])
        )
        explained, pull = given.unexplained(white)
        gram, amounts = white.T @ white - explained.T @ explained, np.zeros(len(pull))
        if len(pull):
            root = scipy.linalg.cholesky(gram + (1e-6 * np.sum(white**2, 0).max() + 1e-9) * np.eye(len(gram)))
            amounts = nnls(
                root, scipy.linalg.solve_triangular(root, pull, trans="T"), maxiter=30 * len(pull)
            )[0]
        coefficients, first = np.eye(1, given.design.size, given.design.size - 1)[0], 0
        for source, size in zip(trial.sources, sizes, strict=True):
            nodes, knots = self.bases[source].shape
            coefficients[source * nodes :][:nodes] = (
                self.bases[source] @ amounts[first : first + knots] / size
            )
            first += knots
        variance = max(given.misfit - amounts @ (2 * pull - gram @ amounts), 0) / count + 1e-4
        misfit = count * math.log(variance) / 2 - given.whitening.covariance.log_normaliser
        misfit += float(trial.transport @ trial.transport) / 2
        trial = replace(trial, misfit=misfit, knots=int(np.count_nonzero(amounts)))
        return _Solution(trial, given, white[:, amounts > 0], coefficients, variance)

    def _step(self, now: _Solution, free: list[int]) -> Array:
        """Gauss–Newton's in the `free` scores, with the knots free too."""
        responses, count, design, scores = (
            self.model.responses,
            self.model.count,
            now.given.design,
            now.trial.transport,
        )
        base, slopes = design.read(now.coefficients), np.zeros((count, 1 + len(free)))
        slopes[:, 0] = (base - design.rest[:, 2])[:count]
        for column, index in enumerate(free, 1):
            if moved := responses.at(scores + NUDGE * (np.arange(len(scores)) == index), design):
                with contextlib.suppress(Impossible):
                    slopes[:, column] = (moved.read(now.coefficients) - base)[:count] / NUDGE
        both = np.hstack([now.given.whitening.covariance.whiten(slopes), now.white])
        explained, pull = now.given.unexplained(both)
        gram, own = both.T @ both - explained.T @ explained, slice(len(free))
        normal, right = gram[1:, 1:] + 1e-7 * np.diag(gram.diagonal()[1:]), (pull - gram[0])[1:]
        normal[own, own] += now.variance * np.eye(len(free))
        right[own] -= now.variance * scores[free]
        return np.bincount(free, np.linalg.lstsq(normal, right)[0][own], len(scores))

    def _descended(self, now: _Solution, free: list[int]) -> _Solution:
        for _ in range(STEPS * bool(free)):
            step, before = self._step(now, free), now.trial
            for share in np.array([1, 0.4, 0.1]) / max(np.abs(step).max(), 1):
                with contextlib.suppress(np.linalg.LinAlgError):
                    transport = np.clip(before.transport + share * step, -FARTHEST, FARTHEST)
                    if (
                        other := self._solved(replace(before, transport=transport))
                    ).trial.misfit < before.misfit:
                        now = other
                        break
            if before.misfit - now.trial.misfit < 0.3 + 3e-4 * self.model.count:
                break
        return now

    def _reweighted(self, now: _Solution) -> _Solution:
        design, known = now.given.design, now.given.design.read(now.coefficients)[: self.model.count]
        return self._solved(replace(now.trial, reference=design.signal(known, now.coefficients)))

    def refined(self, trial: Trial, with_shared: bool = True) -> Trial:
        """At the best places nearby. Under a wind, each trial has the noise of its own signal."""
        free = [
            at for source in trial.sources if source in self.places.of for at in self.places.of[source].scores
        ]
        free += self.model.responses.shared.tolist() * (with_shared and self.free)
        try:
            now = self._descended(self._solved(trial), free)
            if self.model.noise.dear:
                now = self._reweighted(self._descended(self._reweighted(now), free))
        except np.linalg.LinAlgError:
            return replace(trial, misfit=math.inf)
        return now.trial

    def with_source(self, trial: Trial, source: int) -> list[Trial]:
        """The `trial` and that source at each of the places that its residual suggests, the best first."""
        from scipy.ndimage import maximum_filter

        survey, now = self.model.surveys[source], self._solved(trial)
        heights = survey.significance(now.given.pulls(self.rng, 1e3 * now.white))
        heights *= survey.visibility(survey.norms) ** 0.1 if source in self.places.slots else survey.inside
        peaks = np.flatnonzero(heights == maximum_filter(heights.reshape(survey.shape), 3).ravel())
        peaks = peaks[np.argsort(-heights[peaks], kind="stable")[:TRIED]]

        def at(cell: int) -> Trial:
            transport = trial.transport.copy()
            transport[self.places.of[source].scores] = survey.scores[cell]
            return self.refined(Trial(transport, (*trial.sources, source), trial.reference), False)

        cells = peaks[heights[peaks] > 0.5 * heights.max()].tolist()
        return sorted(self.team.spread(at, cells), key=lambda own: own.misfit)

    def without(self, trial: Trial, source: int) -> Trial:
        transport = trial.transport.copy()
        transport[self.places.of[source].scores] *= source not in self.places.slots
        return Trial(transport, tuple(other for other in trial.sources if other != source), trial.reference)

    def cost(self, trial: Trial) -> float:
        count = sum(source in self.places.slots for source in trial.sources)
        return trial.misfit + trial.knots + count * max(PRICE, LEAST_GAIN * self.model.count)

    def pruned(self, trial: Trial) -> Trial:
        for slot in [source for source in trial.sources if source in self.places.slots][::-1]:
            trial = min(trial, self.refined(self.without(trial, slot)), key=self.cost)
        return trial

    def grown(self, trial: Trial) -> Trial:
        """With as many more sources as pay. One that does not may open the way for the next."""
        ahead, misses = trial, 0
        for _ in range(2 * len(self.places.slots)):
            empty = [slot for slot in self.places.slots if slot not in ahead.sources]
            if misses == 2 or not (empty and (more := self.with_source(ahead, empty[0]))):
                break
            ahead, misses = self.refined(more[0]) if self.free else more[0], misses + 1
            if self.cost(ahead) < self.cost(trial) - 1:
                trial = ahead = self.pruned(ahead)
                misses = 0
        return trial

    def rivals(self, best: Trial) -> list[Trial]:
        """It, and others with one source at another place where the fit is better or nearly as good."""
        found, roaming = [best], [source for source in best.sources if source in self.places.of]

        def moved(first: Trial, second: Trial) -> list[int]:
            steps, surveys = np.abs(first.transport - second.transport), self.model.surveys
            return [at for at in roaming if max(steps[self.places.of[at].scores] * surveys[at].shape) > APART]

        for source in roaming:
            for other in self.with_source(self.without(best, source), source):
                near = other.misfit < best.misfit + 4 * RIVAL and moved(other, best) == [source]
                if (near or other.misfit < best.misfit - RIVAL) and all(moved(other, each) for each in found):
                    found.append(self.refined(other))
        return sorted(found, key=lambda own: own.misfit)


def _basis(term: Events | Matern, most: int) -> Array:
    """Hats on the nodes at which the source may be on. They are negative for a sink."""
    on, constant = (term.outline.on, term.outline.constant) if isinstance(term, Events) else (term.on, False)
    rank = np.cumsum(on > 0)
    knots = np.linspace(1, rank[-1], 1 if constant else min(most, rank[-1]))
    basis = on[:, None] * np.column_stack([np.interp(rank, knots, own) for own in np.eye(len(knots))])
    return -basis if isinstance(term, Matern) and (term.mean or 0) < 0 else basis


def locate(model: Model, seed: list[int], team: Team) -> list[Array]:
    """Scores of the transport, the best first, and then those at which one source is at a rival place. Those
    of an empty slot are NaN."""
    places, transport = model.responses.places, np.zeros(model.responses.dimension)
    named = [source for source in places.of if source not in places.slots]
    for source in named:
        survey = model.surveys[source]
        transport[places.of[source].scores] = min(survey.scores[survey.inside], key=np.linalg.norm)
    locator = _Locator(model, transport, np.random.default_rng(seed), team)
    fixed = tuple(source for source in locator.bases if source not in places.of)
    best = locator.refined(Trial(transport, fixed, locator.given.reference))
    for source in (own for own in named if own in locator.bases):
        best = [*locator.with_source(best, source), best][0]
    best, locator.free = locator.grown(best), True
    for _ in range(ROUNDS):
        best = locator.grown(locator.pruned(locator.refined(best)))
        trials = locator.rivals(best)
        if trials[0].misfit > best.misfit - RIVAL:
            break
        best = trials[0]
    modes = [own.transport.copy() for own in trials if own.misfit < trials[0].misfit + RIVAL]
    for mode in modes:
        for slot in set(places.slots) - set(best.sources):
            mode[places.of[slot].scores] = np.nan
    return modes
