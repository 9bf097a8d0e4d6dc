"""Sweeps in a steady flow, where a response is computed once and shifted in time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sparse

from ..arrays import Array, Factored, truncated_svd
from ..pde.linalg import total
from ..pde.stepping import NAMED, SEVENTH_ORDER
from ..pde.system import Ledger, System
from ..progress import log, tracked
from . import krylov
from .bundle import SPARE_FIELDS, Bundle
from .marching import march
from .observer import Drives, Observer, Response
from .reduced import evolve
from .timegrid import TimeGrid

SHIFT = 0.02  # of the run's length
MOST_VECTORS = 400
BASIS_BYTES = 2 << 30
TYPICAL_VECTORS = 128
BLOCK = 8


@dataclass(frozen=True)
class Kernel:
    """The states that each history node causes, as coefficients of `basis`: (grid times, histories, rank).

    For a causal scheme two histories stand for all: the first node's half hat, and the hat after it.
    `accounts` are the ledger's, (grid times, histories, accounts).
    """

    grid: TimeGrid
    basis: Array
    coefficients: Array
    accounts: Array | None = None

    def ledger(self) -> Array:
        """At the end of the run: (history nodes, accounts)."""
        assert self.accounts is not None
        end = self.grid.weights(self.grid.nodes[-1:], np.zeros(1))
        return replace(self, coefficients=self.accounts).matrix(end, np.eye(self.accounts.shape[2]))[0]

    def matrix(self, weights: Any, projection: Array) -> Array:
        """(rows of `weights`, history nodes, columns of `projection`), for a (rank, columns) projection."""
        used = np.unique(weights.indices)
        series, nodes = self.coefficients @ projection, len(self.grid.nodes)
        if series.shape[1] == nodes:
            shifted = series[used]
        else:
            lags = used[:, None] - self.grid.per_step * np.arange(-1, nodes - 1)
            shifted = series[:, 1][np.clip(lags, 0, len(series) - 1)]  # a hat's response starts from zero
            shifted[:, 0] = series[used, 0]
        return (weights[:, used] @ shifted.reshape(len(used), -1)).reshape(-1, nodes, projection.shape[1])

    def driven(self, history: Array, projection: Array) -> Array:
        """What a known history causes: (grid times, columns of `projection`)."""
        series = self.coefficients @ projection
        if series.shape[1] == len(history):
            return history @ series
        pulses, size = np.zeros(len(series)), 2 << len(series).bit_length()
        pulses[: -1 : self.grid.per_step] = history[1:]
        spectrum = np.fft.rfft(pulses, size)[:, None] * np.fft.rfft(series[:, 1], size, axis=0)
        return history[0] * series[:, 0] + np.fft.irfft(spectrum, axis=0)[: len(series)]


class SteadySweeps:
    """Reduced models with a controlled error, or with `full` or where those fail, plain time stepping."""

    def __init__(self, system: System, scheme: str, grid: TimeGrid, tolerance: float, full: bool) -> None:
        self.system, self.scheme, self.grid, self.tolerance = system, scheme, grid, tolerance
        self.shift = SHIFT * float(np.ptp(grid.nodes))
        size = system.mass.getSize()[0]
        self._vectors = TYPICAL_VECTORS
        self.most = (
            0 if full else min(MOST_VECTORS, size + 1, max(2 * BASIS_BYTES // (8 * size), TYPICAL_VECTORS))
        )
        if scheme in NAMED and len(grid.nodes) < 2 * MOST_VECTORS:
            # A step costs one solve and no orthogonalisation, so a short run is cheaper to step.
            self.most = min(self.most, len(grid.nodes)) if len(grid.nodes) > 64 else 0

    def _batches(self, count: int) -> list[slice]:
        """Of equal size. They grow to a block that repays its solve if the latest bases leave room."""
        vectors = BASIS_BYTES // (8 * self.system.mass.getSize()[0])
        room = max(vectors // TYPICAL_VECTORS, min(vectors // self._vectors, BLOCK))
        pieces = math.ceil(count / np.clip(room, self.system.team.size, 96))
        return [slice(*ends) for ends in pairwise(np.linspace(0, count, pieces + 1).round().astype(int))]

    def forward(self, observer: Observer, drives: Drives, states: Array, snapshots: Any) -> Response:
        """The response to each load and initial state. `snapshots` are time weights for whole fields."""
        nodes, system = len(self.grid.nodes), self.system
        widths = [nodes if history is None else 1 for history in drives]
        readings = np.zeros((len(observer.site), sum(widths) + len(states)))
        fields, ledgers, column = [], [], 0
        ledger = system.ledger() if snapshots.shape[0] and drives else None

        def keep(coefficients: Array, basis: Array) -> None:
            rows = (
                readings.shape[1] * np.arange(len(coefficients))[:, None]
                + column
                + np.arange(coefficients.shape[1])
            )
            fields.append(Factored(rows.ravel(), coefficients.reshape(-1, len(basis)), basis))

        driven = np.reshape([history is None or history.any() for history in drives], (-1, 1))
        kernels = self.kernels(system, system.loads[: len(drives)] * driven, observer.probes, ledger)
        for kernel, history, width in zip(kernels, drives, widths, strict=True):
            values = krylov.probe(system, observer.probes, kernel.basis)
            if history is not None:
                readings[:, column] = observer.read(kernel.driven(history, values))
            for site, rows in observer.rows_by_site.items() if history is None else ():
                matrix = kernel.matrix(observer.weights[rows], values[:, [site]])
                readings[rows, column : column + width] = matrix[..., 0]
            if snapshots.shape[0]:
                matrix = kernel.matrix(snapshots, np.eye(len(kernel.basis)))
                keep(matrix if history is None else (history @ matrix)[:, None], kernel.basis)
                ledgers.append(kernel.ledger() if history is None else history[None] @ kernel.ledger())
            column += width
        used = np.unique(np.r_[observer.weights.indices, snapshots.indices])
        selection = sparse.eye_array(len(self.grid.times), format="csr")[used]
        for decay in self._decays(system, system.project(states), [selection] * len(states)):
            coefficients, basis = decay.coefficients, decay.basis
            series = np.zeros((len(self.grid.times), observer.probes.shape[0]))
            series[used] = coefficients @ krylov.probe(system, observer.probes, basis)
            readings[:, column] = observer.read(series)
            if snapshots.shape[0]:
                keep((snapshots[:, used] @ coefficients)[:, None], basis)
            column += 1
        return Response(readings, fields, np.vstack(ledgers) if ledgers else None)

    def initial_map(self, observer: Observer, tolerance: float) -> Iterator[Factored]:
        """The map from the initial state to the readings, by one adjoint sweep per site. Reduced models are
        built and compressed to this `tolerance`."""
        adjoint, sites = self.system.adjoint(), list(observer.rows_by_site)
        for some in tracked(self._batches(len(sites)), "batches of adjoint sweeps"):
            rows = [observer.rows_by_site[site] for site in sites[some]]
            starts = adjoint.impulse(observer.probes[sites[some]].toarray())
            weights = [observer.weights[index] for index in rows]
            few = not self.most and len(np.unique(observer.weights.indices)) <= SPARE_FIELDS
            for own in (
                self._by_time(adjoint, starts, weights)
                if few
                else self._decays(adjoint, starts, weights, tolerance)
            ):
                yield Factored(
                    np.concatenate(rows)[own.rows], own.coefficients, adjoint.times_mass(own.basis)
                )

    def kernels(
        self, system: System, loads: Array, probes: Any = None, ledger: Ledger | None = None
    ) -> Iterator[Kernel]:
        nodes = len(self.grid.nodes)
        pair = np.eye(2, nodes)
        histories = np.eye(nodes) if self.scheme == "galerkin" else pair

        def trial(rates: Array, load: Array, histories: Array = pair) -> Array:
            return evolve(self.scheme, self.grid, rates, np.zeros(len(load)), load, histories)

        for some in self._batches(len(loads)):
            batch = loads[some]
            lifts = system.lifts(batch)
            starts = system.impulse(batch - system.times_stiffness(lifts))
            models = self._reduce(system, starts, [trial] * len(batch), self.tolerance, probes)
            for index, (load, lift, model) in enumerate(zip(batch, lifts, models, strict=True), some.start):
                own = ledger and replace(ledger, supplied=ledger.supplied[index])
                if model is None:
                    yield self._marched_kernel(system, load, lift, histories, own)
                    continue
                basis, coefficients = model.basis, trial(model.rates, model.start, histories)
                if any(system.team.everyone(lift.any())):
                    basis, coefficients = (
                        np.vstack([basis, lift]),
                        np.dstack([coefficients, self.grid.refine(histories).T]),
                    )
                kernel = Kernel(self.grid, basis, coefficients)
                yield replace(kernel, accounts=self._accounts(own, model, kernel, histories) if own else None)

    def _accounts(self, ledger: Ledger, model: krylov.Reduced, kernel: Kernel, histories: Array) -> Array:
        """The ledger's integrals join the reduced model as more unknowns, so the scheme itself takes them."""
        size, team = len(model.basis), self.system.team
        held, rates = (total(team, kernel.basis @ own.T) for own in (ledger.held, ledger.rates))
        units = np.abs(rates).max(0) * np.ptp(self.grid.nodes)
        units[units == 0] = 1
        extended = np.pad(np.vstack([model.rates, -(rates[:size] / units).T]), ((0, 0), (0, len(units))))
        load = np.r_[model.start, (ledger.supplied + rates[size:].sum(0)) / units]
        integrals = evolve(self.scheme, self.grid, extended, 0 * load, load, histories)[..., size:]
        return kernel.coefficients @ held + units * integrals

    def _marched_kernel(
        self, system: System, load: Array, lift: Array, histories: Array, ledger: Ledger | None
    ) -> Kernel:
        count, times = len(histories), len(self.grid.times)
        bundle, entries = self._bundle(times * count, len(load)), []
        starts, loads = np.outer(histories[:, 0], lift), np.tile(load, (count, 1))
        before, values = np.zeros_like(starts), self.grid.refine(histories)
        formula = NAMED.get(self.scheme, SEVENTH_ORDER)
        weights = self.grid.interval * formula.in_mean @ formula.ends
        for at, (states, integrals) in enumerate(
            march(system, self.scheme, self.grid, starts, loads, histories, self.tolerance, bool(ledger))
        ):
            bundle.add(np.eye(times * count, count, -at * count), states)
            if ledger:
                given = bool(at) * values[:, [at - 1, at]] @ weights
                entries.append(ledger.entries(states - before, integrals) + np.outer(given, ledger.supplied))
                before = states
        coefficients, basis = bundle.parts()
        coefficients = coefficients.reshape(times, count, -1)
        coefficients[0, 1:] = 0  # exactly, so that compression cannot blur causality
        return Kernel(self.grid, basis, coefficients, np.cumsum(entries, axis=0) if ledger else None)

    def _decays(
        self, system: System, starts: Array, weights: list[Any], tolerance: float | None = None
    ) -> Iterator[Factored]:
        """The free evolution of each start, weighted in time by its `weights`. Rows count through all. A
        `tolerance` replaces the usual one, and compresses the result."""
        silence, rows = np.zeros((1, len(self.grid.nodes))), _ranges(weights)

        def trial_for(weight: Any) -> krylov.Trial:
            return lambda rates, start: (
                weight @ evolve(self.scheme, self.grid, rates, start, 0 * start, silence)[:, 0]
            )

        for some in tracked(self._batches(len(starts)), "batches of sweeps"):
            batch, chosen = starts[some], weights[some]
            trials = [trial_for(weight) for weight in chosen]
            models = self._reduce(system, batch, trials, tolerance or self.tolerance)
            failed = [at for at, model in enumerate(models) if model is None]
            marched = iter(self._marched_decays(system, batch[failed], [chosen[at] for at in failed]))
            for own, trial in zip(rows[some], trials, strict=True):
                if (model := models.pop(0)) is None:
                    yield Factored(own, *next(marched))
                elif tolerance:
                    left, values, right = truncated_svd(trial(model.rates, model.start), 0.1 * tolerance)
                    yield Factored(own, left, (values[:, None] * right) @ model.basis)
                else:
                    yield Factored(own, trial(model.rates, model.start), model.basis)

    def _by_time(self, system: System, starts: Array, weights: list[Any]) -> Iterator[Factored]:
        """The same by time stepping, as a sum over the times. Each term has a field for each start."""
        by_time = sparse.vstack(weights, format="csc")
        owner = np.repeat(np.arange(len(starts)), [weight.shape[0] for weight in weights])
        silence = np.zeros((len(starts), len(self.grid.nodes)))
        steps = march(system, self.scheme, self.grid, starts, np.zeros_like(starts), silence, self.tolerance)
        for at, (states, _) in zip(range(by_time.tocoo().col.max() + 1), steps, strict=False):
            entries = slice(by_time.indptr[at], by_time.indptr[at + 1])
            if len(rows := by_time.indices[entries]):
                yield Factored(rows, by_time.data[entries, None] * np.eye(len(starts))[owner[rows]], states)

    def _marched_decays(self, system: System, starts: Array, weights: list[Any]) -> list[tuple[Array, Array]]:
        bundles = [self._bundle(weight.shape[0], starts.shape[1]) for weight in weights]
        rows = _ranges(weights)
        for term in self._by_time(system, starts, weights) if weights else ():
            amounts = np.bincount(term.rows, term.coefficients.sum(1), rows[-1][-1] + 1)
            for bundle, own, state in zip(bundles, rows, term.basis, strict=True):
                if amounts[own].any():
                    bundle.add(amounts[own, None], state[None].copy())
        return [bundle.parts() for bundle in bundles]

    def _bundle(self, count: int, size: int) -> Bundle:
        return Bundle(self.system.team, count, size, 1e-4 * self.tolerance)

    def _reduce(
        self, system: System, starts: Array, trials: list[krylov.Trial], tolerance: float, probes: Any = None
    ) -> list[krylov.Reduced | None]:
        if not self.most:
            return [None] * len(starts)
        models = krylov.reduce(system, starts, trials, self.shift, self.most, tolerance, probes)
        log.debug("Reduced models of sizes %s", [model and len(model.basis) for model in models])
        sizes = [len(model.basis) if model else self.most for model in models]
        self._vectors = max(*sizes, TYPICAL_VECTORS // 4)
        if all(model is None for model in models):
            log.info("  no basis of %d vectors is accurate enough: stepping in time instead", self.most)
            self.most = 0
            system.solvers.clear()
        return models


def _ranges(matrices: list[Any]) -> list[Array]:
    """The rows of each, once they are stacked."""
    ends = np.cumsum([0, *(own.shape[0] for own in matrices)])
    return [np.arange(*pair) for pair in pairwise(ends)]
