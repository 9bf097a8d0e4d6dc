"""A coarse look at every place where a roaming source may be. It scales the priors and guides proposals."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from ..arrays import Array
from .responses import Frame, Place

CELLS = {1: 120, 2: 900, 3: 1700}
MOST_ENTRIES = 2e7
MOST_WINDOWS = 24
PROBES = 48  # random readings, which tell how much of a column the noise and the other terms can mimic
FAINT = 0.03  # of a well-seen place's response: a source is not expected where it would have to be far larger


def grid(place: Place, most: float) -> tuple[tuple[int, ...], Array, Array]:
    """Cells of equal prior probability and about equal sides: their grid's shape, their scores and
    centres."""
    count = len(place.axes)
    extents, wanted = np.array([own(1.0) - own(-1.0) for own in place.quantiles]), min(most, CELLS[count])
    shape = np.clip(extents * (wanted / extents.prod()) ** (1 / count), 3, wanted / 3 ** (count - 1))
    shape = np.round(shape * min(wanted / shape.prod(), 1) ** (1 / count)).clip(3).astype(int)
    scores = ndtri((np.indices(shape).reshape(count, -1).T + 0.5) / shape)
    return tuple(shape), scores, np.array([place.at(own) for own in scores])


@dataclass(frozen=True)
class Survey:
    """The cells of a `grid`.

    `columns` are the readings of a release in each of a few windows of time, (cells, windows, readings), over
    the `norms` of their sum. `strengths` are a cell's largest readings of a lasting history of one, and of
    one at a single node. All are zero outside the domain.
    """

    shape: tuple[int, ...]
    scores: Array
    centres: Array
    inside: Array
    columns: Array
    norms: Array
    strengths: Array

    @classmethod
    def of(cls, frame: Frame, source: int, place: Place, on: Array, constant: bool, rows: int) -> "Survey":
        shape, scores, centres = grid(place, max(MOST_ENTRIES / rows, 100))
        windows = 1 if constant else int(np.clip(MOST_ENTRIES / (rows * len(scores)), 1, MOST_WINDOWS))
        window = (windows * (np.cumsum(on > 0) - 1).clip(0)) // np.count_nonzero(on)
        basis = on[:, None] * np.eye(windows)[window]
        inside, columns = (
            np.zeros(len(scores), dtype=bool),
            np.zeros((len(scores), windows, rows), np.float32),
        )
        norms, strengths = np.zeros(len(scores)), np.zeros((len(scores), 2))
        for cell, centre in enumerate(centres):
            if (view := frame.view(source, centre)) is not None:
                readings = view.times(basis)[:rows]
                lasting, inside[cell] = readings.sum(1), True
                norms[cell], strengths[cell, 0] = np.linalg.norm(lasting), np.abs(lasting).max()
                strengths[cell, 1] = (
                    strengths[cell, 0] if view.sway is not None else np.abs(view.dense()).max()
                )
                columns[cell] = readings.T / (norms[cell] + 1e-200)
        return cls(shape, scores, centres, inside, columns, norms, strengths)

    @cached_property
    def _faint(self) -> float:
        return FAINT * max(float(np.quantile(self.norms[self.inside], 0.75)), FAINT * self.norms.max())

    def visibility(self, norm: Array | float) -> Array:
        return np.square(norm) / (np.square(norm) + self._faint**2)

    @cached_property
    def prior(self) -> Array:
        """The probability of each cell, for a source that a search finds."""
        return self.visibility(self.norms) / self.visibility(self.norms).sum()

    def log_prior(self, norm: float) -> float:
        """The density of such a source's place, over that of a uniform one."""
        return math.log(self.visibility(norm) / self._mean_visibility + 1e-300)

    @cached_property
    def _mean_visibility(self) -> float:
        return float(self.visibility(self.norms).mean())

    def cell_of(self, scores: Array) -> int:
        return int(np.ravel_multi_index(tuple((ndtr(scores) * self.shape).astype(int)), self.shape, "clip"))

    def draw(self, chances: Array, rng: np.random.Generator) -> Array:
        """The scores of a place that is uniform in a cell, which has those `chances`."""
        cell = np.unravel_index(rng.choice(len(chances), p=chances), self.shape)
        return ndtri(((cell + rng.random(len(cell))) / self.shape).clip(1e-8, 1 - 1e-8))

    def significance(self, pulls: Array) -> Array:
        """For each cell, the z-score of a release there in the windows that suit it best.

        `pulls` are the inverse covariance times the residual, and then times `PROBES` draws of it.
        """
        cells, windows, rows = self.columns.shape
        scaled = (pulls / (np.abs(pulls).max() or 1)).astype(np.float32)
        sums = (self.columns.reshape(-1, rows) @ scaled).reshape(cells, windows, -1).cumsum(1)
        sums, best = np.pad(sums, ((0, 0), (1, 0), (0, 0))), np.zeros(cells)
        for length in np.unique(np.geomspace(1, windows, 6).round().astype(int)):
            own = sums[:, length:] - sums[:, :-length]
            sd = np.sqrt(np.mean(own[..., 1:] ** 2, axis=2))
            best = np.maximum(best, (own[..., 0] / (sd + 1e-3 * sd.max() + 1e-30)).max(1))
        return best
