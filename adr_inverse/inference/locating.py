"""Where the chains start when sources roam: a greedy least-squares search, with non-negative histories.

It takes the noise as plain, so it finds only what stands out. The chains find the rest, and undo its errors.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from ..arrays import Array
from ..parallel import Team
from .conditional import Conditional
from .model import Model
from .responses import Impossible
from .start import without_sources
from .terms import Events, Matern

KNOTS = 48  # of a history
TRIED = 4  # of the survey's peaks, for each source
STEPS = 12  # of Gauss–Newton, at most
LEAST_GAIN = 0.05  # of the log of the residual's sd, that a new source must bring
PRICE = 8.0  # of a source, in log likelihood; each knot that it uses costs one more
RIVAL = 15.0  # log likelihood below the best place's, within which another may be a mode that matters
FARTHEST = 3.5  # score


@dataclass(frozen=True)
class Trial:
    """Scores of the transport at which the `sources` were fitted, with so many `knots` above zero."""

    transport: Array
    sources: tuple[int, ...]
    misfit: float = math.inf
    knots: int = 0


class _Locator:
    def __init__(self, model: Model, transport: Array, rng: np.random.Generator) -> None:
        self.model, self.rng, self.places = model, rng, model.responses.places
        self.given = without_sources(model, transport)
        self.bases = {term.source: _basis(term) for term in model.terms if isinstance(term, Events | Matern)}

    def _solved(self, trial: Trial) -> tuple[Trial, Conditional, Array, Array, float]:
        """With its misfit; the law without the sources, their whitened columns and amounts, and the mean
        square of the residual."""
        from scipy.optimize import nnls

        given = self.given = self.given.at(replace(self.given.state, transport=trial.transport))
        count, blocks = self.model.count, [np.zeros((self.model.count, 0))]
        for source in trial.sources:
            blocks.append(given.design.view(source).times(self.bases[source])[:count])
        sizes = np.concatenate([np.full(own.shape[1], np.abs(own).max(initial=0) + 1e-200) for own in blocks])
        white = given.whitening.covariance.whiten(np.hstack(blocks) / sizes)
        explained, pull = given.unexplained(white)
        gram, amounts = white.T @ white - explained.T @ explained, np.zeros(len(pull))
        if len(pull):
            root = scipy.linalg.cholesky(gram + (1e-6 * np.sum(white**2, 0).max() + 1e-9) * np.eye(len(gram)))
            amounts = nnls(
                root, scipy.linalg.solve_triangular(root, pull, trans="T"), maxiter=30 * len(pull)
            )[0]
        variance = max(given.misfit - amounts @ (2 * pull - gram @ amounts), 0) / count + 1e-4
        misfit = count * math.log(variance) / 2 + trial.transport @ trial.transport / 2
        found = replace(trial, misfit=float(misfit), knots=int(np.count_nonzero(amounts)))
        return found, given, white[:, amounts > 0], amounts / sizes, variance

    def refined(self, trial: Trial, with_shared: bool = False) -> Trial:
        """Gauss–Newton in the places, and perhaps in all else, with the histories fitted at each step."""
        responses, count = self.model.responses, self.model.count
        free = [
            at for source in trial.sources if source in self.places.of for at in self.places.of[source].scores
        ]
        free += responses.shared.tolist() * with_shared
        try:
            trial, given, white, amounts, variance = self._solved(trial)
        except np.linalg.LinAlgError:
            return replace(trial, misfit=math.inf)
        for _ in range(STEPS * bool(free)):
            coefficients, ends = np.eye(1, given.design.size, given.design.size - 1)[0], 0
            for source in trial.sources:
                nodes, knots = self.bases[source].shape
                coefficients[source * nodes : (source + 1) * nodes] = (
                    self.bases[source] @ amounts[ends : ends + knots]
                )
                ends += knots
            base, slopes = given.design.read(coefficients), np.zeros((count, 1 + len(free)))
            slopes[:, 0] = (base - given.design.rest[:, 2])[:count]
            for column, index in enumerate(free, 1):
                moved = responses.at(
                    trial.transport + 2e-3 * (np.arange(responses.dimension) == index), given.design
                )
                try:
                    slopes[:, column] = (moved.read(coefficients) - base)[:count] / 2e-3 if moved else 0
                except Impossible:
                    continue
            both = np.hstack([given.whitening.covariance.whiten(slopes), white])
            explained, pull = given.unexplained(both)
            gram, own = both.T @ both - explained.T @ explained, slice(len(free))
            normal, right = gram[1:, 1:] + 1e-7 * np.diag(gram.diagonal()[1:]), (pull - gram[0])[1:]
            normal[own, own] += variance * np.eye(len(free))
            right[own] -= variance * trial.transport[free]
            step, before = np.linalg.lstsq(normal, right)[0][own], trial.misfit
            for share in np.array([1, 0.4, 0.1]) / max(np.abs(step).max(), 1):
                transport = trial.transport.copy()
                transport[free] = np.clip(transport[free] + share * step, -FARTHEST, FARTHEST)
                try:
                    solved = self._solved(replace(trial, transport=transport))
                except np.linalg.LinAlgError:
                    continue
                if solved[0].misfit < before:
                    trial, given, white, amounts, variance = solved
                    break
            if before - trial.misfit < 0.3 + 3e-4 * count:
                break
        return trial

    def with_source(self, trial: Trial, source: int, team: Team) -> list[Trial]:
        """The `trial` and that source at each of the places that its residual suggests, the best first."""
        from scipy.ndimage import maximum_filter

        survey, (_, given, white, _, _) = self.model.surveys[source], self._solved(trial)
        heights = survey.significance(given.pulls(self.rng, 1e3 * white))
        heights *= survey.visibility(survey.norms) ** 0.1 if source in self.places.slots else survey.inside
        peaks = np.flatnonzero(heights == maximum_filter(heights.reshape(survey.shape), 3).ravel())
        peaks = peaks[np.argsort(-heights[peaks], kind="stable")[:TRIED]]

        def at(cell: int) -> Trial:
            transport = trial.transport.copy()
            transport[self.places.of[source].scores] = survey.scores[cell]
            return self.refined(Trial(transport, (*trial.sources, source)))

        cells = peaks[heights[peaks] > 0.5 * heights.max()].tolist()
        return sorted(team.spread(at, cells), key=lambda own: own.misfit)

    def without(self, trial: Trial, source: int) -> Trial:
        transport = trial.transport.copy()
        transport[self.places.of[source].scores] *= source not in self.places.slots
        return Trial(transport, tuple(other for other in trial.sources if other != source))

    def pays(self, more: Trial, fewer: Trial) -> bool:
        price = PRICE + max(more.knots - fewer.knots, 0)
        return fewer.misfit - more.misfit > max(price, LEAST_GAIN * self.model.count)

    def pruned(self, trial: Trial) -> Trial:
        for slot in [source for source in trial.sources if source in self.places.slots][::-1]:
            if not self.pays(trial, fewer := self.refined(self.without(trial, slot), True)):
                trial = fewer
        return trial


def _basis(term: Events | Matern) -> Array:
    """Hats on the nodes at which the source may be on. A process that may be negative has both signs."""
    on, constant = (term.outline.on, term.outline.constant) if isinstance(term, Events) else (term.on, False)
    rank = np.cumsum(on > 0)
    knots = np.linspace(1, rank[-1], 1 if constant else min(KNOTS, rank[-1]))
    basis = on[:, None] * np.column_stack([np.interp(rank, knots, own) for own in np.eye(len(knots))])
    negative = isinstance(term, Matern) and not term.nonnegative and (term.mean or 0) < 0
    return -basis if negative else basis


def locate(model: Model, seed: list[int], team: Team) -> list[Array]:
    """Scores of the transport, the best first, and then those at which one source is at a rival place. Those
    of an empty slot are NaN."""
    places, transport = model.responses.places, np.zeros(model.responses.dimension)
    named = [source for source in places.of if source not in places.slots]
    for source in named:
        survey = model.surveys[source]
        transport[places.of[source].scores] = min(survey.scores[survey.inside], key=np.linalg.norm)
    locator = _Locator(model, transport, np.random.default_rng(seed))
    best = locator.refined(Trial(transport, tuple(at for at in locator.bases if at not in places.of)), True)
    for source in (own for own in named if own in locator.bases):
        best = locator.refined([*locator.with_source(best, source, team), best][0], True)
    for _ in range(2 * len(places.slots)):
        empty = [slot for slot in places.slots if slot not in best.sources]
        more = locator.with_source(best, empty[0], team)[:1] if empty else []
        if not (more and locator.pays(more[0] if best.knots else locator.refined(more[0], True), best)):
            break
        best = locator.pruned(locator.refined(more[0], True))
    rivals: list[Trial] = []
    for source in (own for own in best.sources if own in places.of):
        own, survey = places.of[source].scores, model.surveys[source]
        for other in locator.with_source(locator.without(best, source), source, team):
            apart = [np.abs(other.transport - each.transport)[own] * survey.shape for each in (best, *rivals)]
            rivals += [other] * bool(min(map(max, apart)) > 3 and other.misfit < best.misfit + 4 * RIVAL)
    trials = sorted([best, *(locator.refined(own, True) for own in rivals)], key=lambda own: own.misfit)
    modes = [own.transport.copy() for own in trials if own.misfit < trials[0].misfit + RIVAL]
    for mode in modes:
        for slot in set(places.slots) - set(best.sources):
            mode[places.of[slot].scores] = np.nan
    return modes
