"""What the inference hands on: draws, or for a fully stated case the exact law, and what follows from
them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..arrays import Array, trapezoid_weights
from ..bayes import Gaussian
from ..bayes.gaussian import compress
from ..design import Projection
from .checks import Checks
from .handover import Tuning
from .linear import Linear

FAINT = 0.1  # of a sensor's usual sensitivity to a source: below it, a time is out of its sight
WEAKEST = 1e-3  # of the best sensor's sensitivity: a weaker one sees nothing
type Law = Gaussian | Array
"""A Gaussian, or draws with the quantities along the last axis."""


@dataclass(frozen=True)
class Periods:
    """`weights`, (sources, nodes), integrate each history over the time that its total covers, and are zero
    for a source that no sensor sees. `visible` marks the nodes that the readings can see."""

    weights: Array
    visible: Array

    @classmethod
    def of(cls, views: list[Array], nodes: Array, seen: list[bool], whole: list[bool]) -> "Periods":
        """`views` are each sensor's sensitivities to the nodes, (sources, nodes). A total covers the `whole`
        run where the case says what to expect of unseen times."""
        lengths = trapezoid_weights(nodes)
        weights, visible = np.zeros((len(seen), len(nodes))), np.zeros((len(seen), len(nodes)), dtype=bool)
        for at in np.flatnonzero(seen):
            own = np.array([view[at] for view in views])
            own = own[own.max(1) >= WEAKEST * own.max()]
            usual = np.quantile(own / lengths, 0.5, axis=1, weights=own + 1e-300, method="inverted_cdf")
            visible[at] = (own / lengths >= FAINT * usual[:, None]).any(0)
            first, last = (0, len(nodes) - 1) if whole[at] else np.flatnonzero(visible[at])[[0, -1]]
            span = slice(min(first, len(nodes) - 2), max(last + 1, first + 2))
            weights[at, span] = trapezoid_weights(nodes[span])
        return cls(weights, visible)

    @property
    def matrix(self) -> Array:
        """From the histories, end to end, to the totals."""
        count = len(self.weights)
        return (np.eye(count)[:, :, None] * self.weights).reshape(count, self.weights.size)


@dataclass(frozen=True)
class Fit:
    """For each reading: the `fitted` value, the noise's `sd`, and the probability that it is an `outlier`.

    `fitted` holds the sensor's gain and its `baseline`, which is drift and offset, but not the local misfit.
    `mesh_error` is what one degree more changes it by. `linear` is the model at one typical draw, which gives
    the `checks`. `budgets` give, by cause, each total's variance.
    """

    fitted: Array
    sd: Array
    outlier: Array
    baseline: Array
    linear: Linear
    checks: Checks
    mesh_error: Array | None
    budgets: dict[str, Array]
    estimates: dict[str, Law]
    predictions: Law
    start: Gaussian | None = None
    """The initial state: its level with the background, then its field's scores times `field_sd`."""
    field_sd: float = 1.0
    floors: Array | None = None
    """For a long record: draws of each reading's background, with its wander, and of its `baseline`."""


@dataclass(frozen=True)
class Found:
    """One source of a search: `places`, (chains, draws, axes), are NaN in the draws that lack it, and its
    `histories` are then zero."""

    places: Array
    histories: Array
    periods: Periods


@dataclass(frozen=True)
class Search:
    """`counts` are each draw's sources, and `places` those of them all. `monitored` are the quantities by
    which the chains are judged. At each of the `cells`, `smallest` is the least constant rate that would
    show."""

    counts: Array
    found: list[Found]
    places: Array
    monitored: Array
    cells: Array
    smallest: Array


@dataclass(frozen=True)
class Posterior:
    """`histories` are (chains, draws, sources × nodes), and `numbers` the same draws' scores of the uncertain
    numbers. `exact` is the histories' law if that is Gaussian. Only the first method has a `fit` and a
    `search`."""

    histories: Array
    numbers: Array
    periods: Periods
    log_evidence: float
    exact: Gaussian | None = None
    fit: Fit | None = None
    projection: Projection | None = None
    search: Search | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    tuning: Tuning | None = None

    @property
    def totals(self) -> Array:
        return self.histories @ self.periods.matrix.T

    def moments(self) -> Gaussian:
        """A Gaussian with the histories' mean and covariance."""
        draws = self.histories.reshape(np.prod(self.histories.shape[:2]), self.histories.shape[2])
        return self.exact or Gaussian(draws.mean(0), compress(draws - draws.mean(0)).T / np.sqrt(len(draws)))


def accuracy_factors(accuracy: float, shape: tuple[int, ...], seed: int) -> Array:
    """The log-normal factor that no reading can reveal, at evenly spaced quantiles in a random order."""
    count = int(np.prod(shape))
    scores = np.random.default_rng([seed, 9]).permutation(ndtri((np.arange(count) + 0.5) / count))
    return np.exp(accuracy * scores).reshape(*shape, 1)
