"""The generative model, and one point of its unknowns."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from .events import log_count
from .noise import OUTLIER_FACTORS, NoiseModel
from .responses import Responses
from .sizes import Size
from .terms import Events, Term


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
class Model:
    """readings = design(transport) @ Σ parts + `field` @ N(0, `field_sd`² I) + the sensors' errors.

    `field` holds the readings of the initial state's fluctuation. It and the design may have rows past the
    readings', which are to be predicted. `size` is that of the readings, by which the priors are scaled.
    """

    responses: Responses
    terms: tuple[Term, ...]
    noise: NoiseModel
    field: Array
    field_sd: Size
    size: float

    @property
    def count(self) -> int:
        return len(self.noise.observations)

    def part(self, term: int, rng: np.random.Generator) -> Part:
        """A draw of one part's scores and weights, which may break its walls."""
        own = self.terms[term]
        return Part(term, own.draw(rng), rng.standard_normal(own.modes))

    def simulate(self, rng: np.random.Generator) -> tuple[State, Array, Array]:
        """A draw from the prior, the design's coefficients there, and readings made from them."""
        design = None
        while design is None:
            transport = rng.standard_normal(self.responses.dimension)
            design = self.responses.at(transport)
        coefficients, parts = np.zeros(design.shape[1]), []
        for index in range(len(self.terms)):
            for part, columns, values in self._allowed(index, rng):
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

    def read(self, design: Array, coefficients: Array, field: Array) -> tuple[Array, Array]:
        """The concentration in every row, and the signal: that without background and fluctuation."""
        known = design @ coefficients
        return known + self.field[: len(design)] @ field, known - design[:, -2] * coefficients[-2]
