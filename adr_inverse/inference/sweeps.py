"""A chain's sweeps of Metropolis and Gibbs moves, each of which leaves the posterior unchanged."""

import contextlib
import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from . import events
from .conditional import Conditional
from .model import Draw, Model, Part, State
from .noise import FLOOR, SHARE
from .reshaping import resample
from .responses import Design, Impossible
from .sizes import LARGEST_SCORE
from .terms import Events
from .walls import glide, nearest_inside

if TYPE_CHECKING:
    from .chain import Chain

# How a sweep's effort is spent. None of these changes the posterior.
VISITS = 8  # to a source's events
SOURCES_AT_ONCE = 4
TRANSPORT_MOVES = 2
DEAR_MOVES = 4  # of the noise's sizes, where the likelihood is dear
BOUNCES = 150  # that a glide should take at most
SCREEN = 3.0  # log odds, beyond which the Gaussian posterior alone may reject a proposal
# Shares of the warm-up. Until the first, only independent noise can take up what the events miss. From the
# second on, the reference signal and the transport's proposal are averaged.
EARLY, LATE = 0.25, 0.6


class Sweeper:
    def __init__(self, chain: "Chain", model: Model) -> None:
        self.places = model.responses.places
        self.chain, self.model, self.rng, self.warmed = chain, model, chain.rng, 0.0
        self.now = Conditional(model, chain.state, chain.reference)
        if self.now.correction == -math.inf:
            self.now = self.now.with_noise(nearest_inside(*self.now.walls()), chain.state.field, self.rng)
        self._events = {at: term for at, term in enumerate(model.terms) if isinstance(term, Events)}

    @property
    def releases(self) -> dict[int, Events]:
        """The terms of events, without a search's empty slots."""
        terms, slots = {part.term for part in self.now.state.parts}, self.places.slots
        return {at: term for at, term in self._events.items() if at in terms or term.source not in slots}

    def together(self) -> Array:
        """The transport's scores that move as one."""
        return np.arange(self.model.responses.dimension)

    def sweep(self, warmed: float, number: int) -> Draw:
        self.warmed, count = warmed, self.model.count
        # Where the likelihood is dear, the moves that matter least take turns.
        first, second = (warmed < 1 or not self.model.noise.dear or number % 2 == at for at in range(2))
        even, odd = (warmed < 1 or not self.chain.brisk or number % 2 == at for at in range(2))
        for index in self.rng.permutation([*self.releases])[:SOURCES_AT_ONCE].tolist():
            if first or not self._events[index].outline.constant:
                self.move_events(index)
            if len(self.releases) > 1:
                self.hand_over()
        if len(self.together()) and even:
            if warmed < 1 and number % 3 == 0:
                self.fit_transport()
            self.move_transport()
        self.move_sizes(number, second and odd)
        self.move_weights()
        if odd:
            self.move_noise(first)
        now, predicted = self.now, (np.zeros(0), np.zeros((0, 2)))
        if len(now.design.rest) > count:
            predicted = self.model.read(now.design, now.coefficients, now.field_sd * now.field)
        density = now.log_evidence + now.correction + self._log_prior(now)
        sizes = self.model.noise.sizes(now.noise_scores)
        return Draw(now.state, now.coefficients, sizes, predicted[0][count:], predicted[1][count:], density)

    def _log_prior(self, given: Conditional) -> float:
        return self.model.log_prior(given.state, given.design)

    def _at(self, state: State, design: Design | None = None) -> Conditional | None:
        with contextlib.suppress(np.linalg.LinAlgError):
            return Conditional(self.model, state, self.now.reference, self.now, design)
        return None

    def _accept(self, other: Conditional | None, log_ratio: float) -> bool:
        """Metropolis's test with delayed acceptance. `log_ratio` holds the priors and the proposal."""
        if other is None:
            return False
        log_ratio += other.log_evidence - self.now.log_evidence
        screen = log_ratio - min(max(log_ratio, -SCREEN), SCREEN)
        first, second = self.rng.standard_exponential(2)
        if not screen > -first:
            return False
        change = other.correction - self.now.correction
        change = 0.0 if self.warmed < EARLY and change > -math.inf else change
        if accepted := log_ratio - screen + change > -second:
            self.now = other
        return accepted

    def _step(self, name: object, scores: Array, index: int) -> tuple[Array, float]:
        """A tuned step in one standard normal score, and the log ratio of its prior."""
        moved = scores.copy()
        # Jittered, because the best step varies over the posterior.
        moved[index] += self.chain.steps.setdefault(name, 1.0) * self.rng.normal() * 2 ** self.rng.normal()
        if abs(moved[index]) > LARGEST_SCORE:
            return scores, -math.inf
        return moved, (scores[index] ** 2 - moved[index] ** 2) / 2

    def _tune(self, name: object, accepted: bool, goal: float = 0.4, largest: float = 2.0) -> None:
        if self.warmed < 1:
            self.chain.steps[name] = min(self.chain.steps[name] * math.exp(0.4 * (accepted - goal)), largest)

    def move_events(self, index: int, chance: float | None = None) -> None:
        """Many cheap steps on one source's events with all else integrated out, and then a true test. Where
        that is strict, they are cut into shorter runs. `chance` replaces its prior one of having any."""
        now, term, name = self.now, self._events[index], ("events", index)
        outline, view = (
            term.outline._replace(chance=chance or term.outline.chance),
            now.design.view(term.source),
        )
        others = [part for part in now.state.parts if part.term != index]
        parts = (*others, *(part for part in now.state.parts if part.term == index))
        if any(new is not old for new, old in zip(parts, now.state.parts, strict=True)):
            self.now = now = now.keeping_weights(replace(now.state, parts=parts), now.reference, self.rng)
        columns = view.times(np.outer(outline.on, [1, 0])) if outline.constant else view.dense()
        white = now.whitening.covariance.whiten(columns[: self.model.count])
        explained, pull = now.unexplained(white, len(others))
        precision, mean = white.T @ white - explained.T @ explained, np.zeros(len(pull))
        outline = events.collapsed(outline) if outline.constant else outline
        table = np.zeros((len(parts) - len(others), events.SCORES + 1 + events.MODES))
        for row, at in zip(table, range(len(others), len(parts)), strict=True):
            own = np.concatenate([parts[at].scores, [1.0], now.weights_of(at)])
            row[: len(own)] = own
            first, envelope, _, _ = events.envelope_of(parts[at].scores, outline)
            mean[first : first + len(envelope)] += envelope
        pull += precision @ mean
        runs = 1 if outline.constant else min(round(1 / self.chain.steps.setdefault(name, 1.0)), VISITS)
        visits = VISITS // runs if self.rng.random() < 0.8 else 1
        for _ in range(runs):
            after, accepted = resample(table, outline, precision, pull, visits, self.rng), False
            found = [Part(index, row[: events.SCORES].copy(), np.zeros(events.MODES)) for row in after]
            with contextlib.suppress(np.linalg.LinAlgError):
                if len(table) or len(after):
                    other = self.now.with_last(len(others), found, [*after[:, events.SCORES + 1 :]], self.rng)
                    accepted = self._accept(other, self.now.log_evidence - other.log_evidence)
                    if not outline.constant:
                        self._tune(name, accepted, 0.4, 1.0)
            table = after if accepted else table

    def _carried(
        self, state: State, design: Design, targets: dict[int, int]
    ) -> tuple[Conditional | None, float]:
        """`state` at that `design`, and the log ratio. Each part in `targets` goes to that release, and is
        moved so that one of the readings that see it best stays alike; under a wind, so that their norm
        does."""
        parts, rows, log_ratio = list(state.parts), {}, 0.0
        for at, index in targets.items():
            old, new = self._events[parts[at].term], self._events[index]
            try:
                views = self.now.design.view(old.source), design.view(new.source)
            except Impossible:
                return None, 0.0
            if views[0] is views[1]:
                continue
            if views[0].sway is None:
                sums = np.cumsum(self.now.sight(at))
                row = rows[at] = int(sums.searchsorted(self.rng.random() * sums[-1]))
                before, after = (view.gain * view.matrix[row] for view in views)
            else:
                before, after = (np.linalg.norm(view.gain) * np.eye(1, design.nodes)[0] for view in views)
            scores, jacobian = events.carry(parts[at].scores, old.outline, new.outline, before, after)
            log_ratio += new.log_prior(scores) - old.log_prior(parts[at].scores) + jacobian
            parts[at] = Part(index, scores, parts[at].noise)
        other = self._at(replace(state, parts=tuple(parts)), design) if log_ratio > -math.inf else None
        if other is None:
            return None, log_ratio
        log_ratio += self._log_prior(other) - self._log_prior(self.now)
        return other, log_ratio + sum(
            math.log(other.sight(at)[row] / self.now.sight(at)[row]) for at, row in rows.items()
        )

    def hand_over(self) -> None:
        """Give an event to another source, which the readings may not tell from its own."""
        state, rng, releases = self.now.state, self.rng, self.releases
        if not (own := [at for at, part in enumerate(state.parts) if part.term in releases]):
            return
        at, names = own[rng.integers(len(own))], [*releases]
        old, counts = state.parts[at].term, Counter(part.term for part in state.parts)
        # Sources that are listed together often lie together.
        shift = rng.choice([-1, 1]) * (rng.geometric(0.5) if rng.random() < 0.6 else rng.integers(len(names)))
        new = names[(names.index(old) + shift) % len(names)]
        empties_a_slot = counts[old] == 1 and releases[old].source in self.places.slots
        constant = releases[old].outline.constant, releases[new].outline.constant
        if (
            new != old
            and not empties_a_slot
            and constant[0] == constant[1]
            and not (constant[1] and counts[new])
        ):
            other, log_ratio = self._carried(state, self.now.design, {at: new})
            self._accept(other, log_ratio + math.log((counts[new] + 1) / counts[old]))

    def _at_transport(self, transport: Array) -> tuple[Conditional | None, float]:
        state, releases = self.now.state, self.releases
        if np.abs(transport).max() > LARGEST_SCORE:
            return None, 0.0
        if (design := self.model.responses.at(transport, self.now.design)) is None:
            return None, 0.0
        targets = {at: part.term for at, part in enumerate(state.parts) if part.term in releases}
        other, log_ratio = self._carried(replace(state, transport=transport), design, targets)
        return other, log_ratio + float(state.transport @ state.transport - transport @ transport) / 2

    def move_transport(self) -> None:
        chain, rng, free = self.chain, self.rng, self.together()
        root = np.linalg.cholesky(chain.root[free] @ chain.root[free].T)
        for number in range(TRANSPORT_MOVES + 2 * self.places.numbers + len(chain.established)):
            # A turn about the fitted Gaussian, which is a whole one where that fits; or a step of its shape.
            kind, scores = "walk" if number % 2 and number > 1 else "turn", self.now.state.transport.copy()
            angle = min(chain.steps.setdefault(kind, 1.0) * 2 ** rng.normal(0, 0.7), math.pi / 2)
            centre = (chain.centre + (shift := chain.shift(scores)))[free]
            before, step = np.linalg.solve(root, scores[free] - centre), rng.standard_normal(len(free))
            after = (
                math.cos(angle) * before + math.sin(angle) * step if kind == "turn" else before + angle * step
            )
            scores[free] = centre + root @ after
            # About another mode's centre, the turn back would be another one.
            stays = kind == "walk" or np.array_equal(chain.shift(scores), shift)
            other, log_ratio = self._at_transport(scores) if stays else (None, 0.0)
            log_ratio += (after @ after - before @ before) / 2 * (kind == "turn")
            self._tune(kind, self._accept(other, log_ratio), 0.3)
        name = ("transport", int(free[rng.integers(len(free))]))
        scores, unseen = (
            self._step(name, self.now.state.transport, name[1])[0].copy(),
            self.model.responses.unseen,
        )
        # Those that no reading can see come from their prior.
        before, scores[unseen] = self.now.state.transport[unseen], rng.standard_normal(len(unseen))
        other, log_ratio = self._at_transport(scores)
        self._tune(
            name, self._accept(other, log_ratio + (scores[unseen] @ scores[unseen] - before @ before) / 2)
        )
        if len(chain.modes) > 1:
            start, end = (chain.modes[at] for at in rng.permutation(len(chain.modes))[:2])
            self._accept(*self._at_transport(self.now.state.transport + np.nan_to_num(end - start)))

    def fit_transport(self) -> None:
        """Warm-up only: shape the proposal by the Gauss–Newton curvature, and try Newton's step."""
        now, chain, count = self.now, self.chain, self.model.count
        scores, memory = now.state.transport, 1.0 if self.warmed < LATE or chain.stale else 0.35
        slopes, base = np.zeros((count, len(scores))), now.design.read(now.coefficients)
        sds, free, chain.stale = np.linalg.norm(chain.root, axis=1), self.together(), False
        for index in free:
            step = np.clip(0.3 * sds[index], 2e-3, 0.1) * self.rng.choice([-1, 1])
            if other := self._at_transport(scores + step * np.eye(len(scores))[index])[0]:
                slopes[:, index] = (other.design.read(now.coefficients_of(other.blocks)) - base)[
                    :count
                ] / step
        white = now.whitening.covariance.whiten(slopes)
        explained, pull = now.unexplained(white)
        values, vectors = np.linalg.eigh(white.T @ white - explained.T @ explained)
        covariance = vectors / (1 + values.clip(0, 1e12)) @ vectors.T
        newton = covariance @ (pull - scores) * np.isin(np.arange(len(scores)), free)
        far, newton = newton @ (pull - scores) > 3 * len(free), newton / max(np.abs(newton).max(), 1)
        chain.root = np.linalg.cholesky(memory * covariance + (1 - memory) * chain.root @ chain.root.T)
        chain.centre = chain.centre + (scores + newton - chain.centre) * memory
        any(far and self._accept(*self._at_transport(scores + share * newton)) for share in (1, 0.4, 0.1))

    def move_sizes(self, number: int, with_noise: bool) -> None:
        """The sizes that trade off against the weights, with those integrated out. The initial state's two
        take turns."""
        for at, part in enumerate(self.now.state.parts):
            term = self.model.terms[part.term]
            resting = isinstance(term, Events) or (term.source is None and number % 2)
            for index in range(0 if resting else term.dimension):
                scores, log_ratio = self._step((part.term, index), self.now.state.parts[at].scores, index)
                other = self._at(self.now.state.with_part(at, replace(part, scores=scores)))
                self._tune((part.term, index), self._accept(other, log_ratio))
        if self.model.field_sd.unknown and number % 2:
            (score,), log_ratio = self._step("field", np.array([self.now.state.field_sd]), 0)
            self._tune("field", self._accept(self._at(replace(self.now.state, field_sd=score)), log_ratio))
        if with_noise and self.warmed >= EARLY and (unknown := self.model.noise.unknown):
            # The last is the gains' sd, on which the totals' tails depend.
            name = ("size", unknown[-1 if self.rng.random() < 0.6 else self.rng.integers(len(unknown))])
            scores, log_ratio = self._step(name, self.now.state.noise, name[1])
            self._tune(name, self._accept(self._at(replace(self.now.state, noise=scores)), log_ratio))

    def move_weights(self) -> None:
        now, duration = self.now, self.chain.steps.setdefault("glide", math.pi / 2)
        duration *= self.rng.uniform(0.7, 1) if duration < 1.5 else 1
        end, bounces = glide(now.noise, self.rng.standard_normal(len(now.noise)), duration, *now.walls())
        fresh = self.rng.standard_normal(len(now.state.field))
        weights = math.cos(duration) * now.state.field + math.sin(duration) * fresh
        accepted = end is not None and self._accept(now.with_noise(end, weights, self.rng), 0.0)
        self._tune("glide", accepted and bounces < BOUNCES, 0.35, math.pi / 2)

    def move_noise(self, with_outliers: bool) -> None:
        """The sensors' errors given the concentration."""
        now, noise = self.now, self.model.noise
        if not (noise.unknown or noise.outliers or (self.warmed < 1 and not noise.is_gaussian)):
            return
        (mean, signal), scores, outliers = now.readings, now.noise_scores, now.state.outliers
        current, sizes = now.log_likelihood, noise.sizes(scores)
        moved = [index for index in noise.unknown if index == FLOOR or self.warmed >= EARLY or noise.dear]
        moved += [index for index in moved if index <= SHARE]
        if noise.unlike:
            moved += (len(noise.keys) + self.rng.permutation(len(noise.unlike))[:DEAR_MOVES]).tolist()
        if noise.dear:
            moved = self.rng.permutation(moved)[: DEAR_MOVES * (2 if self.warmed < 1 else 1)].tolist()
            self.chain.steps |= {index: 0.3 for index in moved if index not in self.chain.steps}
        for index in moved:
            (other, log_ratio), trial = self._step(index, scores, index), sizes.copy()
            trial[index] = noise.priors[index](other[index])
            found = noise.log_likelihood(trial, signal, outliers, mean)
            if accepted := log_ratio + found - current > -self.rng.standard_exponential():
                scores, sizes, current = other, trial, found
            self._tune(index, accepted)
        # At first the events' own readings would pass for outliers.
        if with_outliers and noise.outliers and self.warmed > 0:
            outliers = noise.redraw_outliers(sizes, signal, outliers, mean, self.rng)
        reference = now.reference
        if self.warmed < 1:
            reference = reference + (signal - reference) * (1.0 if self.warmed < LATE else 0.15)
        scores = scores + noise.shift(signal, reference)
        self.now = now.keeping_weights(
            replace(now.state, noise=scores, outliers=outliers), reference, self.rng
        )
