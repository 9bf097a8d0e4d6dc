"""Sensor placement for readings = forward @ θ + error_factor @ z + noise, with z standard normal."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf

from ..arrays import Array, groups
from ..bayes.gaussian import Gaussian, absorb, compress

CRITERIA = ("a", "d", "total", "divergence")
FAINT = 1e-4  # a whitened row of this norm changes no variance by more than 1e-8 of itself
# Effort is counted in arithmetic operations, not seconds, so that the result is the same on any machine.
CALL_EFFORT = 1e6
STEP_EFFORT = 2e9
EXCHANGE_EFFORT = 6e10
RESTART_EFFORT = 3e10


@dataclass(frozen=True)
class Placement:
    """The new `sites` in order of gain. `values` is the criterion before the first and after each of them."""

    sites: Array
    values: Array


class Criterion(Protocol):
    """What is minimised over sets of the `sites`. A set is held as a root, which starts as `empty`. `effort`
    counts the work so far, and `price` is that of one site's gain."""

    sites: int
    empty: Array
    effort: float

    def extend(self, root: Array, sites: Iterable[int]) -> Array: ...
    def value(self, root: Array) -> float: ...
    def price(self, site: int) -> float: ...
    def gains(self, root: Array, sites: Iterable[int]) -> Array: ...


def score(
    forward: ArrayLike,
    error_factor: ArrayLike,
    site: ArrayLike,
    prior: Gaussian,
    noise_sd: ArrayLike,
    sites: Iterable[int],
    *,
    criterion: str = "a",
    totals: ArrayLike | None = None,
) -> float:
    """The criterion with sensors at `sites` and nowhere else. The other arguments are those of `place`."""
    model = _Model(forward, error_factor, site, prior, noise_sd, criterion, totals)
    return model.value(model.extend(model.empty, model.checked(sites)))


def place(
    forward: ArrayLike,
    error_factor: ArrayLike,
    site: ArrayLike,
    prior: Gaussian,
    noise_sd: ArrayLike,
    *,
    fixed: Iterable[int] = (),
    count: int | None = None,
    budget: float | None = None,
    cost: ArrayLike | None = None,
    criterion: str = "a",
    totals: ArrayLike | None = None,
) -> Placement:
    """Choose `count` new sites, or sites whose `cost` fits `budget`, or at most `count` within `budget`.

    `forward` is (readings, unknowns), `error_factor` is (readings, k), and `site` is each row's site, from 0.
    The `fixed` sites are in place and cost nothing. With C the posterior covariance of θ, the model error
    marginalised, the `criterion` to minimise is one of:

    - "a": the mean of diag C.
    - "d": log det C − log det (prior covariance), which is finite for a singular prior too.
    - "total": the trace of totals C totalsᵀ, where `totals` is (m, unknowns).
    - "divergence": the expected KL(posterior ‖ best), tr(B⁻¹C) − unknowns − ½ log det(B⁻¹C). The best
      posterior, of covariance B, knows the model error and reads every site. If it read only the chosen
      sites, sensors that see nothing would be optimal.
    """
    model = _Model(forward, error_factor, site, prior, noise_sd, criterion, totals)
    return choose(model, model.checked(fixed), count, budget, cost)


def choose(
    model: Criterion, in_place: list[int], count: int | None, budget: float | None, cost: ArrayLike | None
) -> Placement:
    free = np.setdiff1d(np.arange(model.sites), in_place)
    prices = np.ones(model.sites) if cost is None else np.asarray(cost, dtype=float)
    if count is None and budget is None:
        raise ValueError("Give a count of sensors or a budget.")
    if count is not None and not 0 <= count <= len(free):
        raise ValueError(f"Cannot place {count} sensors on {len(free)} free sites.")
    if budget is not None and not budget >= 0:
        raise ValueError("The budget must not be negative.")
    if prices.shape != (model.sites,) or not (np.isfinite(prices) & (prices >= 0)).all():
        raise ValueError(f"Give a finite cost that is not negative for each of the {model.sites} sites.")

    root = model.extend(model.empty, in_place)
    limit = np.inf if budget is None else budget * (1 + 1e-12)
    left = sorted(_Search(model, root, free, prices, len(free) if count is None else count, limit).run())
    sites, values = [], [model.value(root)]
    while left:
        sites.append(left.pop(int(model.gains(root, left).argmax())))
        root = model.extend(root, sites[-1:])
        values.append(model.value(root))
    return Placement(np.array(sites, dtype=int), np.array(values))


class _Model:
    """The criterion as a function of a set of sites.

    With θ = mean + prior.factor @ u, a set is held as the triangular root of the precision of (z, u). Its
    last block R is the root for u alone, and every criterion is ‖weights R⁻¹‖² + volume · log det R + offset.
    """

    def __init__(
        self,
        forward: ArrayLike,
        error_factor: ArrayLike,
        site: ArrayLike,
        prior: Gaussian,
        noise_sd: ArrayLike,
        criterion: str,
        totals: ArrayLike | None,
    ) -> None:
        self.forward, self.error = np.asarray(forward, dtype=float), np.asarray(error_factor, dtype=float)
        labels, self.prior = np.asarray(site), prior
        if self.forward.shape != (labels.size, prior.size) or self.error.shape[:-1] != (labels.size,):
            raise ValueError(
                f"For {labels.size} site labels, forward must be {(labels.size, prior.size)} "
                f"and error_factor must be ({labels.size}, k)."
            )
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or (labels < 0).any():
            raise ValueError("Each row's site must be a whole number from 0.")
        self.sd = np.broadcast_to(np.asarray(noise_sd, dtype=float), labels.shape)
        if not (np.isfinite(self.sd) & (self.sd > 0)).all():
            raise ValueError("The noise's sd must be positive and finite.")
        self.positions = groups(labels)
        self.sites = max(self.positions, default=-1) + 1
        self.errors = self.error.shape[1]
        self.empty = np.eye(self.errors + prior.factor.shape[1])
        self.blocks: dict[int, Array] = {}
        self.effort = 0.0
        self.weights, self.volume, self.offset = self._terms(criterion, totals)

    def _terms(self, criterion: str, totals: ArrayLike | None) -> tuple[Array, float, float]:
        factor = self.prior.factor
        if criterion == "a":
            return compress(factor) / np.sqrt(len(factor)), 0.0, 0.0
        if criterion == "d":
            return factor[:0], -2.0, 0.0
        if criterion == "total":
            if totals is None or np.shape(totals)[-1:] != (len(factor),):
                raise ValueError(f'The criterion "total" needs totals of shape (m, {len(factor)}).')
            return compress(np.atleast_2d(np.asarray(totals, dtype=float)) @ factor), 0.0, 0.0
        if criterion == "divergence":
            best = absorb(np.eye(factor.shape[1]), compress(self.forward / self.sd[:, None]) @ factor)
            return best, 1.0, -len(best) - _log_determinant(best)
        raise ValueError(f"The criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")

    def checked(self, sites: Iterable[int]) -> list[int]:
        distinct = sorted(set(sites))
        if any(site not in range(self.sites) for site in distinct):
            raise ValueError(f"Sites are numbered from 0 to {self.sites - 1}.")
        return [int(site) for site in distinct]

    def block(self, site: int) -> Array:
        """A site's whitened rows, rotated so that most are faint, and without those."""
        if site not in self.blocks:
            at = self.positions.get(site, np.zeros(0, dtype=int))
            rows = np.hstack([self.error[at], self.forward[at] @ self.prior.factor]) / self.sd[at, None]
            if not np.isfinite(rows).all():
                raise ValueError(f"The rows of site {site} must be finite.")
            rows = compress(rows)
            # Squaring blurs only the rotation, and any rotation keeps the information.
            rows = np.linalg.eigh(rows @ rows.T)[1].T @ rows
            norms = np.linalg.norm(rows, axis=1)
            self.blocks[site] = rows[norms > FAINT * min(1, norms.max(initial=0))]
        return self.blocks[site]

    def extend(self, root: Array, sites: Iterable[int]) -> Array:
        rows = np.vstack([root[:0], *map(self.block, sites)])
        self.effort += CALL_EFFORT + 3 * rows.size * len(root)
        return absorb(root, rows)

    def value(self, root: Array) -> float:
        last = root[self.errors :, self.errors :]
        return float(
            (_divide(self.weights, last) ** 2).sum() + self.volume * _log_determinant(last) + self.offset
        )

    def price(self, site: int) -> float:
        """The effort of one gain."""
        rows = self.block(site)
        return CALL_EFFORT + rows.size * (rows.shape[1] + 4 * len(rows) + 2 * len(self.weights))

    def gains(self, root: Array, sites: Iterable[int]) -> Array:
        """The fall in the criterion from each of `sites` alone, by the Woodbury identity."""
        root = np.asfortranarray(root)
        weights = _divide(self.weights, root[self.errors :, self.errors :])
        gains = []
        for site in sites:
            self.effort += self.price(site)
            rows = _divide(self.block(site), root)
            if not len(rows):
                gains.append(0.0)
                continue
            spread = _spread(rows)
            gain = (_divide(weights @ rows[:, self.errors :].T, spread) ** 2).sum()
            if self.volume:
                gain -= self.volume * (
                    _log_determinant(spread) - _log_determinant(_spread(rows[:, : self.errors]))
                )
            gains.append(gain)
        return np.array(gains)


@dataclass
class _Search:
    """Greedy selection, exchange, and while effort is left, exchange of pairs and other first sites."""

    model: Criterion
    root: Array
    free: Array
    cost: Array
    count: int
    budget: float
    values: dict[frozenset[int], float] = field(default_factory=dict)
    known: dict[frozenset[int], Array] = field(default_factory=dict)
    last: tuple[frozenset[int], Array] | None = None

    def __post_init__(self) -> None:
        prices = [self.model.price(site) for site in self.free]
        self.width = max(32, int(STEP_EFFORT / np.mean(prices or [1])))
        self.promise = np.zeros(self.model.sites)
        # Steps of the golden ratio spread each batch of neighbouring numbers over all the sites.
        self.turn = np.arange(self.model.sites) * (np.sqrt(5) - 1) / 2 % 1
        priced = np.isfinite(self.budget) and len(set(self.cost[self.free])) > 1
        self.rules = (False, True) if priced else (False,)

    def run(self) -> frozenset[int]:
        best = min((self.fill(frozenset(), rule) for rule in self.rules), key=self.value)
        best = self.exchange(best, 1, self.model.effort + EXCHANGE_EFFORT)
        best = self.exchange(best, 2, RESTART_EFFORT)
        for start in _subsets(self.free.tolist(), min(2, self.count)):
            if self.model.effort >= RESTART_EFFORT:
                break
            if self.cost[list(start)].sum() <= self.budget:
                for rule in self.rules:
                    other = self.fill(frozenset(start), rule)
                    best = min(best, self.exchange(other, 2, RESTART_EFFORT), key=self.value)
        return best

    def root_of(self, chosen: frozenset[int]) -> Array:
        held, root = self.last if self.last and self.last[0] <= chosen else (frozenset(), self.root)
        self.last = chosen, self.model.extend(root, sorted(chosen - held))
        return self.last[1]

    def value(self, chosen: frozenset[int]) -> float:
        if chosen not in self.values:
            self.values[chosen] = self.model.value(self.root_of(chosen))
        return self.values[chosen]

    def affordable(self, chosen: frozenset[int]) -> Array:
        self.model.effort += CALL_EFFORT / 4
        allowed = (self.cost <= self.budget - self.cost[list(chosen)].sum()) & (len(chosen) < self.count)
        allowed[list(chosen)] = False
        return self.free[allowed[self.free]]

    def screen(self, sites: Array, per_cost: bool) -> Array:
        """Of too many sites, those that did best when last tried and those untried for longest."""
        if len(sites) <= self.width or not self.promise.any():
            return sites
        ranked = sites[np.argsort(-self.merit(self.promise[sites], sites, per_cost), kind="stable")]
        leaders, rest = np.split(ranked, [self.width // 2])
        return np.r_[leaders, rest[np.argsort(self.turn[rest])[: self.width // 2]]]

    def merit(self, gains: Array, sites: Array, per_cost: bool) -> Array:
        return gains / (self.cost[sites] + 1e-12 * self.cost.max()) if per_cost else gains

    def gains(self, chosen: frozenset[int], sites: Array) -> Array:
        gains = self.known.setdefault(chosen, np.full(self.model.sites, np.nan))
        new = sites[np.isnan(gains[sites])]
        if len(new):
            gains[new] = self.model.gains(self.root_of(chosen), new.tolist())
            self.turn[new] += 1
            if gains[sites].max() > 0:
                self.promise[sites] = gains[sites] / gains[sites].max()
        return gains[sites]

    def fill(self, chosen: frozenset[int], per_cost: bool, barred: tuple[int, ...] = ()) -> frozenset[int]:
        """Add the site of most gain, or most gain per cost, while one fits. The first is not of `barred`."""
        while True:
            sites = self.affordable(chosen)
            for site in barred:
                sites = sites[sites != site]
            sites = self.screen(sites, per_cost)
            gains = self.gains(chosen, sites)
            if not len(sites) or (np.isfinite(self.budget) and gains.max() <= 0):
                return chosen
            chosen, barred = chosen | {int(sites[self.merit(gains, sites, per_cost).argmax()])}, ()

    def exchange(self, chosen: frozenset[int], most: int, stop: float) -> frozenset[int]:
        """Drop up to `most` sites and fill up again, until nothing improves or the effort reaches `stop`."""
        before = None
        while chosen != before:
            before = chosen
            for drop in _subsets(sorted(before), most):
                if self.model.effort >= stop:
                    return chosen
                if chosen.issuperset(drop):
                    trials = [self.fill(chosen.difference(drop), rule, drop) for rule in self.rules]
                    full = [trial for trial in trials if np.isfinite(self.budget) or len(trial) == self.count]
                    chosen = min([chosen, *full], key=self.value)
        return chosen


def _subsets(sites: list[int], most: int) -> Iterable[tuple[int, ...]]:
    return (subset for size in range(most) for subset in combinations(sites, size + 1))


def _divide(rows: Array, root: Array) -> Array:
    """rows root⁻¹, for an upper triangle."""
    return dtrsm(1.0, root, rows, side=1) if rows.size else rows


def _spread(rows: Array) -> Array:
    """The upper triangular root of I + rows rowsᵀ."""
    identity, gram = np.eye(len(rows)), rows @ rows.T
    # Cholesky is faster, but beyond this size round-off in the products swamps the identity.
    return dpotrf(identity + gram)[0] if gram.trace() < 1e9 else absorb(identity, rows.T)


def _log_determinant(root: Array) -> float:
    return float(np.log(np.abs(root.diagonal())).sum())
