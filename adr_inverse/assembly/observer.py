"""What is asked of a sweep, and what it gives back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, Factored, groups


@dataclass(frozen=True)
class Observer:
    """Reading i is probe `site[i]` of the state, weighted in time by row i of `weights`. Both are sparse."""

    probes: Any
    site: Array
    weights: Any

    @cached_property
    def rows_by_site(self) -> dict[int, Array]:
        return groups(self.site)

    @cached_property
    def near(self) -> tuple[Array, Any]:
        """The unknowns that a probe touches, and the probes on those alone."""
        used = np.unique(self.probes.indices)
        return used, self.probes[:, used]

    def read(self, series: Array) -> Array:
        """The readings of the probes' values at all times, (grid times, probes)."""
        entries = self.weights.tocoo()
        return np.bincount(
            entries.row, entries.data * series[entries.col, self.site[entries.row]], len(self.site)
        )


@dataclass(frozen=True)
class Response:
    """Readings, (readings, columns), and fields. The columns are each load's histories, then each state.

    The field of a column at a snapshot is row `snapshot * columns + column` of `fields`. With fields
    comes the `ledger` of the loads' columns at the end of the run, (their columns, accounts).
    """

    readings: Array
    fields: list[Factored]
    ledger: Array | None = None


type Drives = list[Array | None]
"""For each load of the system, its known history, or None for one column per time node."""


def drive_histories(drives: Drives, nodes: int) -> list[Array]:
    return [np.eye(nodes) if history is None else history[None] for history in drives]
