"""Sweeps in a flow that changes in time: all columns, or all readings, advance as one compressed block."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sparse
from petsc4py import PETSc

from ..arrays import Array, Factored
from ..pde.linalg import total
from ..pde.stepping import FOURTH_ORDER, NAMED
from ..pde.system import System
from ..pde.transport import Transport
from ..progress import tracked
from ..site.water import Water
from .bundle import Bundle
from .krylov import probe
from .observer import Drives, Observer, Response
from .timegrid import TimeGrid


class VaryingSweeps:
    """On each panel of the grid the flow is held at its mean, `water(start, stop)`."""

    def __init__(
        self,
        transport: Transport,
        water: Callable[[float, float], Water],
        scheme: str,
        grid: TimeGrid,
        tolerance: float,
    ) -> None:
        self.transport, self.water, self.grid, self.tolerance = transport, water, grid, tolerance
        self.formula, self.team = NAMED.get(scheme, FOURTH_ORDER), transport.space.team
        self._panel = -1
        self._flow: Water | None = None
        self.system = self._system(0)

    def _system(self, interval: int) -> System:
        panel = interval // self.grid.degree
        if panel != self._panel:
            flow = self.water(*self.grid.times[[panel * self.grid.degree, (panel + 1) * self.grid.degree]])
            if self._flow is None or not all(self.team.everyone(flow.same_as(self._flow))):
                self._current = self.transport.system(flow)
                PETSc.garbage_cleanup(self.team.comm)
            self._panel, self._flow = panel, flow
        return self._current

    def _histories(self, drives: Drives, extra: int) -> Any:
        """Each column's history for each load at the grid's times: sparse, (columns, loads × times)."""
        hats = TimeGrid(self.grid.nodes).weights(self.grid.times, 0 * self.grid.times).T
        parts = [hats if history is None else (history @ hats)[None] for history in drives]
        return sparse.block_diag([*parts, np.zeros((extra, 0))], format="csc")

    def _bundle(self, count: int) -> Bundle:
        return Bundle(self.team, count, self.system.size, 0.01 * self.tolerance, growth=1.15)

    def forward(self, observer: Observer, drives: Drives, states: Array, snapshots: Any) -> Response:
        histories, times, loads = (
            self._histories(drives, len(states)),
            len(self.grid.times),
            np.arange(len(drives)),
        )
        columns = histories.shape[0]
        bundle, readings, fields = self._bundle(columns), np.zeros((len(observer.site), columns)), []
        lifted, lifts = histories[:, loads * times].toarray(), self.system.lifts(self.system.loads[loads])
        bundle.add(lifted, lifts)
        bundle.add(np.eye(columns, len(states), len(states) - columns), self.system.project(states))
        weights, snapshots = observer.weights.tocsc(), snapshots.tocsc()
        booked = bool(snapshots.shape[0] and drives)
        accounts = lifted @ self._system(0).ledger().entries(lifts, 0 * lifts) if booked else np.zeros(0)
        for at in tracked(range(times), "time steps"):
            coefficients, basis = bundle.parts()
            now = weights[:, [at]]
            if now.nnz:
                values = coefficients @ probe(self.system, observer.probes, basis)
                readings[now.indices] += now.data[:, None] * values[:, observer.site[now.indices]].T
            for snapshot, weight in zip(snapshots[:, [at]].indices, snapshots[:, [at]].data, strict=True):
                fields.append(Factored(snapshot * columns + np.arange(columns), weight * coefficients, basis))
            if at + 1 == times:
                break
            # Each load adds two fields, one for its history's value at each end of the step.
            system, fresh, length = self._system(at), np.repeat(loads, 2), self.grid.interval
            ends = np.tile(np.eye(2), (len(loads), 1))
            values = histories[:, fresh * times + at + np.tile([0, 1], len(loads))].toarray()
            supplies = system.loads[fresh]
            integrals = [np.zeros_like(block) if booked else None for block in (basis, supplies)]
            moved = self.formula.advance(system, length, basis, integrals=integrals[0])
            driven = self.formula.advance(system, length, 0 * supplies, supplies, ends, integrals[1])
            if integrals[0] is not None and integrals[1] is not None:
                ledger = system.ledger()
                given = length * (ends @ self.formula.mean_weights)[:, None] * ledger.supplied[fresh]
                accounts += coefficients @ ledger.entries(moved - basis, integrals[0])
                accounts += values @ (ledger.entries(driven, integrals[1]) + given)
            bundle.move_to(moved)
            bundle.add(values, driven)
        return Response(readings, fields, accounts[: columns - len(states)] if booked else None)

    def adjoint_steps(self, observer: Observer) -> Iterator[tuple[int, Array, Array, Array]]:
        """Back from the last reading, for each time of the grid: the readings as coefficients of functionals
        of the state before the step that ends there, and of a load at the step's two ends. Time zero has no
        step."""
        count, weights = len(observer.site), observer.weights.tocsc()
        bundle = self._bundle(count)
        for at in tracked(range(observer.weights.indices.max(), -1, -1), "adjoint time steps"):
            now = weights[:, [at]]
            sites, place = np.unique(observer.site[now.indices], return_inverse=True)
            entering = np.zeros((count, len(sites)))
            entering[now.indices, place] = now.data
            bundle.add(entering, observer.probes[sites].toarray())
            (coefficients, basis), pulled = bundle.parts(), np.zeros(0)
            if at:
                basis, pulled = self.formula.retreat(self._system(at - 1), self.grid.interval, basis)
                bundle.move_to(basis)
            yield at, coefficients, basis, pulled

    def backward(self, observer: Observer, drives: Drives) -> tuple[Array, list[Factored]]:
        """The readings of each load's columns, and the map from the initial state, by one adjoint sweep."""
        histories, times, count = self._histories(drives, 0), len(self.grid.times), len(observer.site)
        loads, readings = np.arange(len(drives)), np.zeros((count, histories.shape[0]))

        def credit(sensitivity: Array, at: int) -> None:
            active = histories[:, loads * times + at].tocoo()
            np.add.at(readings.T, active.row, (sensitivity[:, active.col] * active.data).T)

        for at, coefficients, basis, pulled in self.adjoint_steps(observer):  # noqa: B007 (the last is used)
            for end, part in enumerate(total(self.team, pulled @ self._current.loads.T) if at else ()):
                credit(coefficients @ part, at - 1 + end)
        credit(coefficients @ total(self.team, basis @ self.system.lifts(self.system.loads[loads]).T), 0)
        if not all(self.team.everyone(self.system.free.all())):
            adjoint = self.system.adjoint()
            basis = adjoint.times_mass(adjoint.impulse(basis))
        return readings, [Factored(np.arange(count), coefficients, basis)]
