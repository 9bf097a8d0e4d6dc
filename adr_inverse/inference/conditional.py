"""The Gaussian law of all weights given everything else, on which every move of the sampler rests.

The sensors' errors grow with the signal, so they are made Gaussian by holding that at a `reference`. The
weights then integrate out, and `correction` restores the true likelihood and the walls. The weights are kept
as standard normal `noise` about their posterior, so that they follow any change in the rest.
"""

import math
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from ..arrays import Array
from .model import Model, Part, State
from .responses import Design, Impossible
from .survey import PROBES
from .terms import Block, Events


def _solve(root: Array, values: Array, transposed: bool = False) -> Array:
    return dtrtrs(root, values, trans=int(transposed))[0] if len(root) else values


def _root(gram: Array) -> Array:
    """The upper triangle R with RᵀR = I + gram, which it overwrites."""
    gram.ravel()[:: len(gram) + 1] += 1
    root, failed = dpotrf(gram.T, overwrite_a=1) if len(gram) else (gram, 0)
    if failed:
        raise np.linalg.LinAlgError
    return root


class Whitening:
    """The sensors' errors at the reference signal, and the readings and the field whitened by them."""

    def __init__(self, model: Model, state: State, reference: Array) -> None:
        self.sizes = model.noise.sizes(state.noise)
        self.covariance = model.noise.gaussian_covariance(self.sizes, reference, state.outliers)
        both = self.covariance.whiten(
            np.column_stack([model.noise.observations.filled, model.field[: model.count]])
        )
        self.values, self.field = both[:, 0].copy(), both[:, 1:].copy()
        self.gram = self.field.T @ self.field


class Conditional:
    """Raises LinAlgError for a state that is impossible. What did not change is taken from `like`."""

    def __init__(
        self,
        model: Model,
        state: State,
        reference: Array,
        like: "Conditional | None" = None,
        design: Design | None = None,
    ) -> None:
        self.model, self.state, self.reference = model, state, reference
        same_noise = like is not None and like.reference is reference and like.state.noise is state.noise
        same_noise = like is not None and same_noise and like.state.outliers is state.outliers
        if design is None:
            before = like.design if like else None
            same = like and like.state.transport is state.transport
            design = before if same else model.responses.at(state.transport, before)
        if design is None:
            raise Impossible
        self.design: Design = design
        self.whitening: Whitening = (
            like.whitening if like and same_noise else Whitening(model, state, reference)
        )
        self.field_sd = model.field_sd(state.field_sd)
        self._field_root: Array = (
            like._field_root
            if like and same_noise and like.field_sd == self.field_sd
            else _root(self.field_sd**2 * self.whitening.gram)
        )
        known = {id(part.scores): at for at, part in enumerate(like.state.parts)} if like else {}
        self.blocks: list[Block] = []
        self._columns: list[Array] = []
        self._white: list[Array] = []
        for part in state.parts:
            at = known.get(id(part.scores), -1)
            source = model.terms[part.term].source
            block = like.blocks[at] if like and at >= 0 else model.terms[part.term].block(part.scores)
            kept = like if like and at >= 0 and design.shares(like.design, source) else None
            columns = (
                kept._columns[at] if kept else design.times(source, block.columns, block.basis)[: model.count]
            )
            self.blocks.append(block)
            self._columns.append(columns)
            self._white.append(
                kept._white[at] if kept and same_noise else self.whitening.covariance.whiten(columns)
            )
        residual = self.whitening.values - sum(white[:, 0] for white in self._white)
        self._rows = np.concatenate([*(white[:, 1:] for white in self._white), residual[:, None]], axis=1)
        self._cross = self._through_field(self._rows)
        self._root = _root(self._rows.T @ self._rows - self._cross.T @ self._cross)
        diagonal = self._root.diagonal()
        self.misfit: float = diagonal[-1] ** 2 - 1
        self.log_evidence: float = (
            self.whitening.covariance.log_normaliser
            - self.misfit / 2
            - np.log(diagonal[:-1]).sum()
            - np.log(self._field_root.diagonal()).sum()
        )

    def _through_field(self, white: Array) -> Array:
        return _solve(self._field_root, self.field_sd * (self.whitening.field.T @ white), True)

    def at(self, state: State) -> "Conditional":
        return Conditional(self.model, state, self.reference, self)

    def unexplained(self, white: Array, parts: int | None = None) -> tuple[Array, Array]:
        """For whitened columns C, with the weights of the field and of the first `parts` integrated out into
        a covariance S: the matrix Z with CᵀS⁻¹C = CᵀC − ZᵀZ, and CᵀS⁻¹ (readings − the prior's mean)."""
        count, field = self._ends[:parts][-1][1], self._through_field(white)
        products = self._rows.T @ white - self._cross.T @ field
        own = _solve(self._root[:count, :count], products[:count], True)
        return np.vstack([field, own]), products[-1] - self._root[:count, -1] @ own

    def pulls(self, rng: np.random.Generator, *more: Array) -> Array:
        """S⁻¹ times the readings' residual, and then times `PROBES` draws of noise: (readings, 1 + PROBES).
        All weights are integrated out into S, with those of any `more` whitened columns."""
        columns = np.hstack([self._rows[:, :-1], self.field_sd * self.whitening.field, *more])
        values = np.column_stack([self._rows[:, -1], rng.standard_normal((len(columns), PROBES))])
        root = _root(columns.T @ columns)
        values -= columns @ _solve(root, _solve(root, columns.T @ values, True))
        return self.whitening.covariance.whiten_transposed(values)

    @property
    def singles(self) -> int:
        """How many parts are no events. They come first."""
        return sum(not isinstance(self.model.terms[part.term], Events) for part in self.state.parts)

    def significance(self, source: int) -> float:
        """The norm of a source's readings, in units of the noise and of what the background can mimic."""
        own = [at for at, part in enumerate(self.state.parts) if self.model.terms[part.term].source == source]
        white = sum(
            (self._white[at] @ np.r_[1, self.weights_of(at)] for at in own), np.zeros(self.model.count)
        )
        mimicked = 0.0 if own and own[0] < self.singles else self.unexplained(white[:, None], self.singles)[0]
        return math.sqrt(max(white @ white - np.sum(np.square(mimicked)), 0))

    @cached_property
    def _ends(self) -> list[tuple[int, int]]:
        return list(pairwise(accumulate((block.basis.shape[1] - 1 for block in self.blocks), initial=0)))

    @cached_property
    def noise(self) -> Array:
        pairs = zip(self.state.parts, self._ends, strict=True)
        return np.concatenate([part.noise[: stop - start] for part, (start, stop) in pairs])

    @cached_property
    def weights(self) -> Array:
        return _solve(self._root[:-1, :-1], self._root[:-1, -1] + self.noise)

    @cached_property
    def field(self) -> Array:
        """The weights of the initial state's fluctuation, in units of its sd."""
        shift = self._cross[:, -1] - self._cross[:, :-1] @ self.weights
        return _solve(self._field_root, shift + self.state.field)

    def coefficients_of(self, blocks: list[Block]) -> Array:
        """The design's coefficients if the parts had these blocks, and kept their weights."""
        coefficients = np.zeros(self.design.size)
        for block, (start, stop) in zip(blocks, self._ends, strict=True):
            count = min(stop - start, block.basis.shape[1] - 1)
            varying = block.basis[:, 1 : 1 + count] @ self.weights[start : start + count]
            coefficients[block.columns] += block.basis[:, 0] + varying
        return coefficients

    @cached_property
    def coefficients(self) -> Array:
        return self.coefficients_of(self.blocks)

    @cached_property
    def readings(self) -> tuple[Array, Array]:
        """The concentration at the sensors, and the signal in it."""
        known, count = np.zeros(self.model.count), self.model.count
        for columns, (start, stop) in zip(self._columns, self._ends, strict=True):
            known += columns[:, 0] + columns[:, 1:] @ self.weights[start:stop]
        fluctuation = self.model.field[:count] @ (self.field_sd * self.field)
        return known + fluctuation, self.design.signal(known, self.coefficients)

    @cached_property
    def noise_scores(self) -> Array:
        """The true ones of the noise's sizes."""
        return self.state.noise - self.model.noise.shift(self.readings[1], self.reference)

    @cached_property
    def log_likelihood(self) -> float:
        (mean, signal), noise = self.readings, self.model.noise
        return noise.log_likelihood(noise.sizes(self.noise_scores), signal, self.state.outliers, mean)

    @cached_property
    def correction(self) -> float:
        """The log of the true posterior over the Gaussian one, at these weights."""
        for block, (start, stop) in zip(self.blocks, self._ends, strict=True):
            walls = block.walls
            if walls is not None and (walls[:, 1:] @ self.weights[start:stop] < -walls[:, 0]).any():
                return -math.inf
        if self.model.noise.is_gaussian:
            return 0.0
        white = self._rows[:, -1] - self._rows[:, :-1] @ self.weights
        white -= self.whitening.field @ (self.field_sd * self.field)
        squares = white @ white + self.state.noise @ self.state.noise - self.noise_scores @ self.noise_scores
        return self.log_likelihood - self.whitening.covariance.log_normaliser + float(squares) / 2

    def walls(self) -> tuple[Array, Array]:
        """The walls as gaps + normals @ noise >= 0."""
        inverse, gaps = _solve(self._root[:-1, :-1], np.eye(len(self.noise))), [np.zeros(0)]
        normals = [inverse[:0]]
        for block, (start, stop) in zip(self.blocks, self._ends, strict=True):
            if block.walls is not None:
                normals.append(block.walls[:, 1:] @ inverse[start:stop])
                gaps.append(block.walls[:, 0] + normals[-1] @ self._root[:-1, -1])
        return np.concatenate(gaps), np.concatenate(normals)

    def with_noise(self, noise: Array, field: Array, rng: np.random.Generator) -> "Conditional":
        """The same law at other weights. What the parts do not use of their noise is drawn afresh."""
        parts = []
        for part, (start, stop) in zip(self.state.parts, self._ends, strict=True):
            own = rng.standard_normal(len(part.noise))
            own[: stop - start] = noise[start:stop]
            parts.append(replace(part, noise=own))
        other = object.__new__(Conditional)
        drawn = (
            "noise",
            "weights",
            "field",
            "coefficients",
            "readings",
            "noise_scores",
            "log_likelihood",
            "correction",
        )
        vars(other).update({name: value for name, value in vars(self).items() if name not in drawn})
        other.state = replace(self.state, parts=tuple(parts), field=field)
        return other

    def sight(self, part: int) -> Array:
        """Each reading's share of the sum of squares of that part's mean."""
        squares = self._columns[part][:, 0] ** 2 + 1e-200
        return squares / squares.sum()

    def weights_of(self, part: int) -> Array:
        return self.weights[slice(*self._ends[part])]

    def with_last(
        self, kept: int, parts: list[Part], weights: list[Array], rng: np.random.Generator
    ) -> "Conditional":
        """With other `parts`, at these `weights`, after the first `kept`. The rest keep their noise."""
        other = self.at(replace(self.state, parts=(*self.state.parts[:kept], *parts)))
        first = other._ends[kept - 1][1]
        sizes = [stop - start for start, stop in other._ends[kept:]]
        given = np.concatenate([np.zeros(0), *(own[:size] for own, size in zip(weights, sizes, strict=True))])
        noise = other._root[first:-1, first:-1] @ given - other._root[first:-1, -1]
        return other.with_noise(np.concatenate([self.noise[:first], noise]), self.state.field, rng)

    def keeping_weights(self, state: State, reference: Array, rng: np.random.Generator) -> "Conditional":
        """At a `state` with other errors of the sensors, or with these parts in another order, but with this
        one's concentrations."""
        other = Conditional(self.model, state, reference, self)
        own = {
            id(part): self.weights[slice(*ends)]
            for part, ends in zip(self.state.parts, self._ends, strict=True)
        }
        weights = np.concatenate([own[id(part)] for part in state.parts])
        noise = other._root[:-1, :-1] @ weights - other._root[:-1, -1]
        shift = other._cross[:, -1] - other._cross[:, :-1] @ weights
        return other.with_noise(noise, other._field_root @ self.field - shift, rng)
