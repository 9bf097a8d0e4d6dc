"""Sweeps in a flow that changes in time: all columns, or all readings, advance as one compressed block."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from petsc4py import PETSc

from ..arrays import Array, Factored
from ..pde.linalg import total
from ..pde.stepping import FOURTH_ORDER, NAMED
from ..pde.system import System
from ..pde.transport import Transport
from ..progress import tracked
from ..site.water import Water
from .in_flight import InFlight
from .observer import Drives, Observer, Response
from .timegrid import TimeGrid


class VaryingSweeps:
    """One step crosses each panel of the grid. Over `grid.held` of them the flow is held at its mean,
    `water(start, stop)`."""

    def __init__(
        self,
        transport: Transport,
        water: Callable[[float, float], Water],
        scheme: str,
        grid: TimeGrid,
        tolerance: float,
    ) -> None:
        self.transport, self.water, self.grid, self.tolerance = transport, water, grid, 0.01 * tolerance
        self.formula, self.team = NAMED.get(scheme, FOURTH_ORDER), transport.space.team
        self.panels, self.length = grid.panels * (len(grid.nodes) - 1), grid.degree * grid.interval
        self._piece = -1
        self._flow: Water | None = None
        self.system = self._system(0)

    def _system(self, panel: int) -> System:
        if (piece := panel // self.grid.held) != self._piece:
            width = self.grid.held * self.grid.degree
            flow = self.water(*self.grid.times[[piece * width, (piece + 1) * width]])
            if self._flow is None or not all(self.team.everyone(flow.same_as(self._flow))):
                self._current = self.transport.system(flow)
                PETSc.garbage_cleanup(self.team.comm)
            self._piece, self._flow = piece, flow
        return self._current

    def _by_panel(self, weights: Any) -> list[tuple[Array, Array]]:
        """For each panel, the rows of time `weights` that reach into it, and their weights on its stages."""
        entries, degree, count = weights.tocoo(), self.grid.degree, max(weights.shape[0], 1)
        within = np.array([self.formula.weights(at / degree) for at in range(degree + 1)])
        panel = np.maximum(entries.col.astype(int) - 1, 0) // degree
        pairs, place = np.unique(panel * count + entries.row, return_inverse=True)
        stages = np.zeros((len(pairs), within.shape[1]))
        np.add.at(stages, place, entries.data[:, None] * within[entries.col - degree * panel])
        bounds = pairs.searchsorted(count * np.arange(self.panels + 1))
        return [(pairs[start:stop] % count, stages[start:stop]) for start, stop in pairwise(bounds)]

    def _histories(self, drives: Drives, panel: int) -> tuple[Array, Array]:
        """The columns that drive a load on that panel, and their values at its ends: (columns, 2, loads)."""
        node, hats = self.grid.hats(panel)
        columns, values, first = [], [], 0
        for history, load in zip(drives, np.eye(len(drives)), strict=True):
            columns += [first + node, first + node + 1] if history is None else [first]
            values += [
                *(hats if history is None else history[None, node : node + 2] @ hats)[..., None] * load
            ]
            first += len(self.grid.nodes) if history is None else 1
        return np.array(columns, dtype=int), np.reshape(values, (len(columns), 2, len(drives)))

    def _lifted(self, drives: Drives, columns: int) -> tuple[Array, Array]:
        """The columns' states at the start, from the values that they prescribe: coefficients and fields."""
        coefficients, (own, values) = np.zeros((columns, len(drives))), self._histories(drives, 0)
        coefficients[own] = values[:, 0]
        return coefficients, self.system.lifts(self.system.loads[: len(drives)])

    def _steps(self, drives: Drives, flight: InFlight, last: int) -> Iterator[tuple[int, Array, Array]]:
        """Each panel before the `last` on which something is in `flight`, with the stages of its basis and
        the amounts of the loads that drove it."""
        for panel in tracked(range(last), "time steps"):
            columns, values = self._histories(drives, panel)
            amounts = flight.drive(columns, values.reshape(len(columns), 2 * len(drives)))
            if len(flight.basis):
                system, amounts = self._system(panel), amounts.reshape(len(amounts), 2, len(drives))

                def loads(ends: Array, amounts: Array = amounts, system: System = system) -> Array:
                    return ends @ amounts @ system.loads[: len(drives)]

                stages = np.array([*self.formula.stages(system, self.length, flight.basis, loads)])
                flight.basis = np.tensordot(self.formula.at_end, stages, 1)
                yield panel, stages, amounts

    def forward(self, observer: Observer, drives: Drives, states: Array, snapshots: Any) -> Response:
        driven = self._columns(drives)
        columns, formula, (used, probes) = driven + len(states), self.formula, observer.near
        lifted, lifts = self._lifted(drives, columns)
        flight = InFlight(
            self.team,
            np.hstack([lifted, np.eye(columns, len(states), -driven)]),
            np.vstack([lifts, self.system.project(states)]),
            self.tolerance,
        )
        read, shown = self._by_panel(observer.weights), self._by_panel(snapshots)
        readings, fields = np.zeros((len(observer.site), columns)), []
        booked = bool(snapshots.shape[0] and drives)
        accounts = lifted @ self._system(0).ledger().entries(lifts, 0 * lifts) if booked else np.zeros(0)
        last = self.panels if snapshots.shape[0] else _after_last(read)
        for panel, stages, amounts in self._steps(drives, flight, last):
            if len((now := read[panel])[0]):
                values = total(self.team, probes @ np.vstack([*stages[..., used]]).T)
                values = values.reshape(len(values), *stages.shape[:2])[observer.site[now[0]]]
                readings[np.ix_(now[0], flight.rows)] += (now[1][:, None] @ values)[
                    :, 0
                ] @ flight.coefficients.T
            for snapshot, weights in zip(*shown[panel], strict=True):
                rows = snapshot * columns + flight.rows
                fields.append(Factored(rows, flight.coefficients, np.tensordot(weights, stages, 1)))
            if booked:
                ledger, mean = self._current.ledger(), self.length * formula.in_mean
                given = mean @ formula.ends @ amounts @ ledger.supplied[: len(drives)]
                entries = ledger.entries(flight.basis - stages[0], np.tensordot(mean, stages, 1)) + given
                accounts[flight.rows] += flight.coefficients @ entries
        return Response(readings, fields, accounts[:driven] if booked else None)

    def _columns(self, drives: Drives) -> int:
        return sum(len(self.grid.nodes) if history is None else 1 for history in drives)

    def adjoint_steps(
        self, observer: Observer, last: int | None = None
    ) -> Iterator[tuple[int, InFlight, Array]]:
        """Back over each panel before the `last` that has a reading in flight. Its basis then holds
        functionals of the state before the panel. Beside it are those of the loads at the panel's two
        ends."""
        read, (used, probes) = self._by_panel(observer.weights), observer.near
        nothing = np.zeros((len(observer.site), 0)), np.zeros((0, self.system.size))
        flight = InFlight(self.team, *nothing, self.tolerance)
        for panel in tracked(range(_after_last(read[:last]) - 1, -1, -1), "adjoint time steps"):
            rows, weights = read[panel]
            sites, place = np.unique(observer.site[rows], return_inverse=True)
            amounts = np.zeros((len(rows), weights.shape[1], len(sites)))
            amounts[np.arange(len(rows)), :, place] = weights
            amounts = flight.drive(rows, amounts.reshape(len(rows), weights.shape[1] * len(sites)))
            if len(flight.basis):
                seen = amounts.reshape(len(amounts), weights.shape[1], len(sites)) @ probes[sites].toarray()

                def add(stage: int, functionals: Array, seen: Array = seen) -> None:
                    functionals[:, used] += seen[:, stage]

                flight.basis, pulled = self.formula.retreat(
                    self._system(panel), self.length, flight.basis, add
                )
                yield panel, flight, pulled

    def backward(
        self, observer: Observer, drives: Drives, last: int | None = None
    ) -> tuple[Array, list[Factored]]:
        """The readings of each load's columns, and the map from the initial state, by one adjoint sweep."""
        readings = np.zeros((len(observer.site), self._columns(drives)))
        start = Factored(np.arange(1), np.zeros((1, 1)), np.zeros((1, self.system.size)))
        for panel, flight, pulled in self.adjoint_steps(observer, last):
            columns, values = self._histories(drives, panel)
            effects = total(self.team, pulled @ self._current.loads[: len(drives)].T)
            effects = np.einsum("ekl,cel->kc", effects, values)
            readings[np.ix_(flight.rows, columns)] += flight.coefficients @ effects
            start = start if panel else Factored(flight.rows, flight.coefficients, flight.basis)
        lifted, lifts = self._lifted(drives, readings.shape[1])
        readings[start.rows] += start.coefficients @ total(self.team, start.basis @ lifts.T) @ lifted.T
        if not all(self.team.everyone(self.system.free.all())):
            adjoint = self.system.adjoint()
            start = Factored(start.rows, start.coefficients, adjoint.times_mass(adjoint.impulse(start.basis)))
        return readings, [start]

    def initial_map(self, observer: Observer) -> list[Factored]:
        """Once a uniform state has been flushed out, so has any other, and later readings need no sweep."""
        uniform = self.system.project(np.ones((1, self.system.size)))
        flight = InFlight(self.team, np.ones((1, 1)), uniform, self.tolerance)
        lasts = sum(1 for _ in self._steps([], flight, _after_last(self._by_panel(observer.weights))))
        return self.backward(observer, [], lasts)[1]


def _after_last(read: list[tuple[Array, Array]]) -> int:
    """How many panels it takes to reach the last reading."""
    return max((panel + 1 for panel, (rows, _) in enumerate(read) if len(rows)), default=0)
