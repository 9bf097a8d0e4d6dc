"""One Markov chain: a sweep of Metropolis and Gibbs moves, each of which leaves the posterior unchanged."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array
from . import events
from .conditional import Conditional
from .model import Model, Part, State
from .noise import FLOOR
from .sizes import LARGEST_SCORE
from .start import deconvolve
from .terms import Events
from .walls import glide, nearest_inside

VISITS = 8
SOURCES_AT_ONCE = 6
TRANSPORT_MOVES = 2
EARLY = 0.25
NOISE_MOVES = 2
SCREEN = 3.0  # log odds, beyond which the Gaussian posterior alone may reject a proposal
BOUNCES = 150  # that a glide should take at most


@dataclass(frozen=True)
class Draw:
    """`mean` and `signal` are those of the rows to be predicted. `log_density` is the log likelihood with
    the weights integrated out, plus the log prior of the counts."""

    state: State
    coefficients: Array
    mean: Array
    signal: Array
    log_density: float


@dataclass
class Chain:
    """All that a chain carries from one stretch to the next. Warm-up tunes the `reference` signal, the
    `steps` by name and the transport's proposal `root`; `jumps` lead from one mode to another."""

    rng: np.random.Generator
    state: State
    reference: Array
    centre: Array
    root: Array
    steps: dict[object, float] = field(default_factory=dict)
    jumps: Array | None = None

    @classmethod
    def start(cls, model: Model, numbers: Array, rng: np.random.Generator) -> "Chain":
        size = model.responses.dimension
        transport = np.r_[numbers, rng.normal(0, 0.3, size - len(numbers))]
        return cls(rng, deconvolve(model, transport, rng)[1], np.zeros(model.count), transport, np.eye(size))

    def run(self, model: Model, warmed: Sequence[float | None]) -> list[Draw]:
        """A sweep for each of the `warmed`: the share of the warm-up that is done, or None after it."""
        sweeper, draws = _Sweeper(self, model), []
        for number, share in enumerate(warmed):
            sweeper.sweep(share, number)
            draws.append(sweeper.draw())
        self.state, self.reference = sweeper.now.state, sweeper.now.reference
        return draws


class _Sweeper:
    def __init__(self, chain: Chain, model: Model) -> None:
        self.chain, self.model, self.rng = chain, model, chain.rng
        self.now, self.tuning = Conditional(model, chain.state, chain.reference), False
        if self.now.correction == -math.inf:
            self.now = self.now.with_noise(nearest_inside(*self.now.walls()), chain.state.field, self.rng)
        self.events = [index for index, term in enumerate(model.terms) if isinstance(term, Events)]
        maps = model.responses.maps
        late = np.flatnonzero(maps.time[: model.count] >= np.quantile(maps.time[: model.count], 0.8))
        self._late = late[:: 1 + len(late) // 12]
        self._lags = maps.time[self._late, None] - maps.nodes
        self._powers = self._lags[..., None] ** np.arange(3)

    def sweep(self, warmed: float | None, number: int) -> None:
        self.tuning, self.early = warmed is not None, warmed is not None and warmed < EARLY
        for index in self.rng.permutation(self.events)[:SOURCES_AT_ONCE].tolist():
            self.move_events(index, self.model.terms[index])
        self.move_parts()
        if self.model.responses.dimension:
            if warmed is not None and number % 3 == 0:
                self.fit_transport(1.0 if warmed < 0.6 else 0.35)
            self.move_transport()
        self.move_sizes()
        self.move_weights()
        self.move_noise(warmed)

    def draw(self) -> Draw:
        now, count = self.now, self.model.count
        mean, signal = np.zeros((2, 0))
        if len(now.design) > count:
            mean, signal = self.model.read(now.design, now.coefficients, now.field_sd * now.field)
        counts = sum(self._log_count(now.state, term) for term in self.events)
        density = now.log_evidence + now.correction + counts
        return Draw(now.state, now.coefficients, mean[count:], signal[count:], density)

    def _log_count(self, state: State, term: int) -> float:
        own = self.model.terms[term]
        assert isinstance(own, Events)
        return own.log_count(sum(part.term == term for part in state.parts))

    def _at(self, state: State, like: Conditional | None = None) -> Conditional | None:
        try:
            return (like or self.now).at(state)
        except np.linalg.LinAlgError:
            return None

    def _accept(self, other: Conditional | None, log_ratio: float) -> bool:
        """The Metropolis test. `log_ratio` holds the priors and the proposal."""
        if other is None:
            return False
        log_ratio += other.log_evidence - self.now.log_evidence
        # Delayed acceptance: a poor proposal seldom gets as far as the true likelihood.
        screen = log_ratio - min(max(log_ratio, -SCREEN), SCREEN)
        first, second = self.rng.standard_exponential(2)
        if screen <= -first:
            return False
        change = other.correction - self.now.correction
        if log_ratio - screen + (0.0 if self.early and change > -math.inf else change) > -second:
            self.now = other
            return True
        return False

    def _step(self, name: object) -> float:
        """A tuned step, jittered because the best one varies over the posterior."""
        return self.chain.steps.setdefault(name, 1.0) * self.rng.standard_normal() * 2 ** self.rng.normal()

    def _tune(self, name: object, accepted: bool, goal: float = 0.4, largest: float = 2.0) -> None:
        if self.tuning:
            self.chain.steps[name] = min(self.chain.steps[name] * math.exp(0.4 * (accepted - goal)), largest)

    def move_events(self, index: int, term: Events) -> None:
        """Many cheap steps on one source's events, with all other weights integrated out, and one true test."""
        now, columns = self.now, term.columns
        others = [part for part in now.state.parts if part.term != index]
        parts = (*others, *(part for part in now.state.parts if part.term == index))
        if any(new is not old for new, old in zip(parts, now.state.parts, strict=True)):
            self.now = now = now.keeping_weights(replace(now.state, parts=parts), now.reference, self.rng)
        white = now.whitening.covariance.whiten(now.design[: self.model.count, columns])
        explained, pull = now.unexplained(white, len(others))
        precision, mean = white.T @ white - explained.T @ explained, np.zeros(now.design.shape[1])
        table = np.zeros((len(parts) - len(others), events.SCORES + 1 + events.MODES))
        for row, at in zip(table, range(len(others), len(parts)), strict=True):
            own = np.concatenate([parts[at].scores, [1.0], now.weights_of(at)])
            row[: len(own)] = own
            mean[now.blocks[at].columns] += now.blocks[at].basis[:, 0]
        visits = VISITS if self.rng.random() < 0.8 else 1  # a short run passes where the true test is strict
        pull += precision @ mean[columns]
        table = events.resample(table, term.outline, precision, pull, visits, self.rng)
        found = [Part(index, row[: events.SCORES].copy(), np.zeros(events.MODES)) for row in table]
        with contextlib.suppress(np.linalg.LinAlgError):
            other = now.with_last(len(others), found, list(table[:, events.SCORES + 1 :]), self.rng)
            self._accept(other, now.log_evidence - other.log_evidence)

    def move_parts(self) -> None:
        """The scores of the terms that have a single part."""
        for at, part in enumerate(self.now.state.parts):
            term = self.model.terms[part.term]
            for index in range(0 if isinstance(term, Events) else term.dimension):
                part = self.now.state.parts[at]
                scores = part.scores + self._step((part.term, index)) * np.eye(term.dimension)[index]
                if abs(scores[index]) < LARGEST_SCORE:
                    other = self._at(self.now.state.with_part(at, replace(part, scores=scores)))
                    log_ratio = term.log_prior(scores) - term.log_prior(part.scores)
                    self._tune((part.term, index), self._accept(other, log_ratio))

    def _bulk(self, design: Array) -> Array:
        """Each source's mean lag, the variance about it and its sum, in a few late rows: (3, sources).

        The lags are weighted by the squared response, so that a faint tail does not count.
        """
        blocks = np.abs(design[self._late, :-3]).reshape(
            len(self._lags), len(self.model.responses.maps.sources), self._lags.shape[1]
        )
        squares = blocks * blocks
        weight, first, second = (squares @ self._powers).transpose(2, 0, 1)
        spread = (second - first**2 / (weight + 1e-300)).sum(0)
        total = weight.sum(0) + 1e-300
        return np.array([first.sum(0) / total, 2 * spread / total, blocks.sum((0, 2)) + 1e-300])

    def _carried(self, transport: Array) -> tuple[Conditional | None, State, Array, float]:
        """The state at other transport, with its events moved so that they read alike."""
        state, design = self.now.state, self.model.responses.at(transport)
        if design is None or np.abs(transport).max() > LARGEST_SCORE:
            return None, state, self.now.design, -math.inf
        log_ratio, parts = float(state.transport @ state.transport - transport @ transport) / 2, []
        before, after = (self._bulk(each) for each in (self.now.design, design))
        changes = np.vstack([after[:2] - before[:2], after[2] / before[2]])
        for part in state.parts:
            if isinstance(term := self.model.terms[part.term], Events):
                scores, jacobian = events.carry(part.scores, term.outline, *changes[:, term.source])
                log_ratio += term.log_prior(scores) - term.log_prior(part.scores) + jacobian
                part = Part(part.term, scores, part.noise)
            parts.append(part)
        if not log_ratio > -math.inf:
            return None, state, self.now.design, -math.inf
        return self.now, replace(state, transport=transport, parts=tuple(parts)), design, log_ratio

    def _try_transport(self, transport: Array, proposal_ratio: float = 0.0) -> bool:
        like, state, design, log_ratio = self._carried(transport)
        if like is None or log_ratio == -math.inf:
            return False
        try:
            return self._accept(
                Conditional(self.model, state, like.reference, like, design), log_ratio + proposal_ratio
            )
        except np.linalg.LinAlgError:
            return False

    def move_transport(self) -> None:
        chain, rng, size = self.chain, self.rng, self.model.responses.dimension
        for _ in range(TRANSPORT_MOVES):
            # A turn about the fitted Gaussian: a whole one where that fits, and else a small step.
            angle = min(chain.steps.setdefault("transport", 1.0) * 2 ** rng.normal(0, 0.7), math.pi / 2)
            before = np.linalg.solve(chain.root, self.now.state.transport - chain.centre)
            after = math.cos(angle) * before + math.sin(angle) * rng.standard_normal(size)
            accepted = self._try_transport(
                chain.centre + chain.root @ after, (after @ after - before @ before) / 2
            )
            self._tune("transport", accepted, 0.3)
        index = int(rng.integers(size))
        alone = self._step(("transport", index)) * np.eye(size)[index]
        self._tune(("transport", index), self._try_transport(self.now.state.transport + alone))
        if chain.jumps is not None:
            start, end = chain.jumps[rng.choice(len(chain.jumps), 2, replace=False)]
            self._try_transport(self.now.state.transport + np.pad(end - start, (0, size - len(start))))

    def fit_transport(self, memory: float) -> None:
        """Warm-up only: shape the proposal by the Gauss–Newton curvature, and try Newton's step."""
        now, chain = self.now, self.chain
        scores, slopes = now.state.transport, []
        base = now.design[: self.model.count] @ now.coefficients
        for index, sd in enumerate(np.linalg.norm(chain.root, axis=1)):
            step = np.clip(0.3 * sd, 2e-3, 0.1) * self.rng.choice([-1, 1])
            like, state, design, _ = self._carried(scores + step * np.eye(len(scores))[index])
            blocks = [self.model.terms[part.term].block(part.scores) for part in state.parts]
            moved = design[: self.model.count] @ now.coefficients_of(blocks)
            slopes.append((moved - base) / step * (like is not None))
        white = now.whitening.covariance.whiten(np.column_stack(slopes))
        explained, pull = now.unexplained(white)
        values, vectors = np.linalg.eigh(white.T @ white - explained.T @ explained)
        covariance = vectors / (1 + np.maximum(values, 0)) @ vectors.T
        newton = covariance @ (pull - scores)
        chain.root = np.linalg.cholesky(memory * covariance + (1 - memory) * chain.root @ chain.root.T)
        chain.centre = chain.centre + (scores + newton / max(np.abs(newton).max(), 1) - chain.centre) * memory
        if newton @ (pull - scores) > 3 * len(scores):  # far from where the chain belongs
            newton /= max(np.abs(newton).max(), 1)
            any(self._try_transport(scores + share * newton) for share in (1, 0.4, 0.1))

    def move_sizes(self) -> None:
        """The sizes that trade off against the weights, with those integrated out."""
        state = self.now.state
        if self.model.field_sd.unknown and abs(score := state.field_sd + self._step("field")) < LARGEST_SCORE:
            other = self._at(replace(state, field_sd=score))
            self._tune("field", self._accept(other, (state.field_sd**2 - score**2) / 2))
        if not self.early and (unknown := self.model.noise.unknown):
            state = self.now.state
            index = unknown[-1] if self.rng.random() < 0.5 else unknown[self.rng.integers(len(unknown))]
            scores = state.noise.copy()
            scores[index] += self._step(("size", index))
            if abs(scores[index]) < LARGEST_SCORE:
                log_ratio = (state.noise[index] ** 2 - scores[index] ** 2) / 2
                self._tune(("size", index), self._accept(self._at(replace(state, noise=scores)), log_ratio))

    def move_weights(self) -> None:
        gaps, normals = self.now.walls()
        now, duration = self.now, self.chain.steps.setdefault("glide", math.pi / 2)
        duration *= self.rng.uniform(0.7, 1) if duration < 1.5 else 1
        end, bounces = glide(now.noise, self.rng.standard_normal(len(now.noise)), duration, gaps, normals)
        fresh = self.rng.standard_normal(len(now.state.field))
        weights = math.cos(duration) * now.state.field + math.sin(duration) * fresh
        accepted = end is not None and self._accept(now.with_noise(end, weights, self.rng), 0.0)
        self._tune("glide", accepted and bounces < BOUNCES, 0.35, math.pi / 2)

    def move_noise(self, warmed: float | None) -> None:
        """The sensors' errors given the concentration."""
        now, noise = self.now, self.model.noise
        if not (noise.unknown or noise.outliers or (self.tuning and not noise.is_gaussian)):
            return
        (mean, signal), scores, outliers = now.readings, now.state.noise, now.state.outliers
        current, sizes, scores = now.log_likelihood, now.whitening.sizes, scores.copy()
        for index in [index for index in noise.unknown if index == FLOOR or not self.early] * NOISE_MOVES:
            score, trial, accepted = scores[index] + self._step(index), sizes.copy(), False
            if abs(score) < LARGEST_SCORE:
                trial[index] = noise.priors[index](score)
                found = noise.log_likelihood(trial, signal, outliers, mean)
                log_ratio = found - current + (scores[index] ** 2 - score**2) / 2
                if accepted := log_ratio > -self.rng.standard_exponential():
                    scores[index], sizes, current = score, trial, found
            self._tune(index, accepted)
        # Until the events are found, their readings would pass for outliers.
        if noise.outliers and (warmed is None or warmed > 0.03):
            outliers = noise.redraw_outliers(sizes, signal, outliers, mean, self.rng)
        reference = now.reference
        if warmed is not None:
            reference = reference + (signal - reference) * (1.0 if warmed < 0.6 else 0.15)
        self.now = now.keeping_weights(
            replace(now.state, noise=scores, outliers=outliers), reference, self.rng
        )
