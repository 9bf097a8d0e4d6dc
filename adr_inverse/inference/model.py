"""The generative model, and one point of its unknowns."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Array
from .events import log_count
from .noise import OUTLIER_FACTORS, NoiseModel
from .responses import Design, Impossible, Responses
from .sizes import Size
from .survey import Survey
from .terms import Events, Term

EXPECTED_SOURCES = math.log(2)  # of a search's Poisson count, so that there is none with probability ½


@dataclass(frozen=True)
class Part:
    """One part of the model's term number `term`. `noise` places its weights within their posterior."""

    term: int
    scores: Array
    noise: Array


@dataclass(frozen=True)
class State:
    """The scores of the transport, of the noise's sizes and of the initial state's sd; each reading's outlier
    factor; and the terms' parts. `field` places the initial state's weights as a part's `noise` does."""

    transport: Array
    noise: Array
    field_sd: float
    outliers: Array
    parts: tuple[Part, ...]
    field: Array

    def with_part(self, index: int, *parts: Part) -> "State":
        return replace(self, parts=(*self.parts[:index], *parts, *self.parts[index + 1 :]))


@dataclass(frozen=True)
class Sighting:
    """A source of a search in one draw. `significance` is the norm of its readings, in units of the noise."""

    place: Array
    history: Array
    significance: float


@dataclass(frozen=True)
class Draw:
    """`sizes` are the noise's. `mean` and `signal` are those of the rows to be predicted. `log_density` is
    the log likelihood with the weights integrated out, plus the log prior of the counts."""

    state: State
    coefficients: Array
    sizes: Array
    mean: Array
    signal: Array
    log_density: float
    found: tuple[Sighting, ...] = ()


@dataclass(frozen=True)
class Model:
    """readings = design(transport) @ Σ parts + `field` @ N(0, `field_sd`² I) + the sensors' errors.

    `field` holds the readings of the initial state's fluctuation. It and the design may have rows past the
    readings', which are to be predicted. `size` is that of the readings, by which the priors are scaled.
    Each source that roams has one of the `surveys`.
    """

    responses: Responses
    terms: tuple[Term, ...]
    noise: NoiseModel
    field: Array
    field_sd: Size
    size: float
    surveys: dict[int, Survey]

    @property
    def count(self) -> int:
        return len(self.noise.observations)

    @cached_property
    def slots(self) -> dict[int, int]:
        """The term of each of a search's slots."""
        slots = self.responses.places.slots
        return {
            own.source: at
            for at, own in enumerate(self.terms)
            if isinstance(own, Events) and own.source in slots
        }

    def occupied(self, state: State) -> list[int]:
        """The slots that hold a source."""
        terms = {part.term for part in state.parts}
        return [slot for slot, term in self.slots.items() if term in terms]

    def log_prior(self, state: State, design: Design) -> float:
        """Of the numbers of events and of a search's sources, and of the latter's places."""
        counts, occupied = Counter(part.term for part in state.parts), self.occupied(state)
        found = len(occupied) * math.log(EXPECTED_SOURCES)
        found += sum(self.surveys[slot].log_prior(design.norms[slot]) for slot in occupied)
        for at, term in enumerate(self.terms):
            if isinstance(term, Events) and (counts[at] or term.source not in self.slots):
                found += log_count(counts[at], term.outline)
        return found

    def part(self, term: int, rng: np.random.Generator) -> Part:
        """A draw of one part's scores and weights, which may break its walls."""
        own = self.terms[term]
        return Part(term, own.draw(rng), rng.standard_normal(own.modes))

    def simulate(self, rng: np.random.Generator) -> tuple[State, Array, Array]:
        """A draw from the prior, the design's coefficients there, and readings made from them."""
        count, design = len(self.slots) + 1, None
        while count > len(self.slots):
            count = rng.poisson(EXPECTED_SOURCES) if self.slots else 0
        occupied = [*self.slots][:count]
        while design is None or not all(self._is_kept(design, slot, rng) for slot in occupied):
            transport = rng.standard_normal(self.responses.dimension)
            design = self.responses.at(transport)
        coefficients, parts = np.zeros(design.size), []
        for index, term in enumerate(self.terms):
            empty = term.source in self.slots and term.source not in occupied
            for part, columns, values in [] if empty else self._allowed(index, rng):
                coefficients[columns] += values
                parts.append(part)
        chances = self.noise.outlier_chances(0, 0, rng)
        state = State(
            transport,
            rng.standard_normal(len(self.noise.priors)),
            rng.standard_normal(),
            rng.choice(len(OUTLIER_FACTORS), self.count, p=chances).astype(np.int8),
            tuple(parts),
            rng.normal(size=len(self.field.T)),
        )
        mean, signal = self.read(design, coefficients, self.field_sd(state.field_sd) * state.field)
        covariance = self.noise.covariance(
            self.noise.sizes(state.noise), signal[: self.count], state.outliers
        )
        return state, coefficients, mean[: self.count] + sum(covariance.sample(rng))

    def _is_kept(self, design: Design, slot: int, rng: np.random.Generator) -> bool:
        try:
            design.view(slot)
        except Impossible:
            return False
        return bool(rng.random() < self.surveys[slot].visibility(design.norms[slot]))

    def _allowed(self, index: int, rng: np.random.Generator) -> list[tuple[Part, slice, Array]]:
        """A term's parts and their coefficients, all drawn again until none breaks a wall."""
        term = self.terms[index]
        while True:
            count = 1
            if isinstance(term, Events):
                chances = np.exp([log_count(count, term.outline) for count in range(100)])
                count = rng.choice(len(chances), p=chances / chances.sum())
            drawn = []
            for part in (self.part(index, rng) for _ in range(count)):
                block = term.block(part.scores)
                weights = np.r_[1, part.noise[: block.basis.shape[1] - 1]]
                if block.walls is None or (block.walls @ weights >= 0).all():
                    drawn.append((part, block.columns, block.basis @ weights))
            if len(drawn) == count:
                return drawn

    def read(self, design: Design, coefficients: Array, field: Array) -> tuple[Array, Array]:
        """The concentration in every row, and the signal: that without background and fluctuation."""
        known = design.read(coefficients)
        return known + self.field @ field, design.signal(known, coefficients)
