"""The times at which states are known, and readings as weights on them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sparse

from ..arrays import Array

PANEL_DEGREE = 4
FEWEST_PANELS = 100
ON_NODE = 1e-7  # of a step


@dataclass(frozen=True)
class TimeGrid:
    """Each step has `panels` pieces, on each of which the state is a polynomial of `degree`. A flow that
    changes is the same on `held` of them in a row."""

    nodes: Array
    panels: int = 1
    degree: int = 1
    held: int = 1

    @classmethod
    def resolving(cls, nodes: Array, scheme: str, times: Array, windows: Array) -> "TimeGrid":
        """A grid fine enough for the readings. The named schemes are linear between nodes by definition."""
        if scheme != "exponential":
            return cls(nodes)
        steps = (times - nodes[0]) / (nodes[1] - nodes[0])
        if not windows.any() and np.abs(steps - steps.round()).max(initial=0) <= ON_NODE:
            return cls(nodes)
        return cls(nodes, math.ceil(FEWEST_PANELS / (len(nodes) - 1)), PANEL_DEGREE)

    @property
    def per_step(self) -> int:
        return self.panels * self.degree

    @cached_property
    def times(self) -> Array:
        return np.linspace(self.nodes[0], self.nodes[-1], (len(self.nodes) - 1) * self.per_step + 1)

    @property
    def interval(self) -> float:
        return float(self.nodes[-1] - self.nodes[0]) / (len(self.times) - 1)

    def hats(self, panel: int) -> tuple[int, Array]:
        """The node before a panel, and the hats of that node and the next at the panel's two ends."""
        node, part = divmod(panel, self.panels)
        later = (part + np.arange(2)) / self.panels
        return node, np.array([1 - later, later])

    def refine(self, histories: Array) -> Array:
        """Piecewise linear histories, (…, nodes), at the grid's times."""
        node, part = np.divmod(np.arange(len(self.times)), self.per_step)
        later = np.minimum(node + 1, len(self.nodes) - 1)
        return histories[..., node] * (1 - part / self.per_step) + histories[..., later] * (
            part / self.per_step
        )

    def weights(self, times: Array, windows: Array) -> Any:
        """The mean over [time − window, time], or the value at the time: sparse, (readings, grid times)."""
        count = (len(self.times) - 1) // self.degree
        ends = (np.array([times - windows, times]) - self.nodes[0]) / (self.interval * self.degree)
        lower, upper = np.clip(
            np.where(np.abs(ends - ends.round()) <= ON_NODE * self.panels, ends.round(), ends), 0, count
        )
        last = np.maximum(np.ceil(upper).astype(int) - 1, 0)
        first = np.minimum(lower.astype(int), last)
        spans = last - first + 1
        row = np.repeat(np.arange(len(times)), spans)
        panel = first[row] + np.arange(len(row)) - np.repeat(np.cumsum(spans) - spans, spans)
        start, stop = (np.clip(end[row] - panel, 0, 1) for end in (lower, upper))
        share = np.divide(
            stop - start, (upper - lower)[row], out=np.ones(len(row)), where=(upper > lower)[row]
        )
        points, gauss = np.polynomial.legendre.leggauss(3)
        where = self.degree * (start[:, None] + (stop - start)[:, None] * (points + 1) / 2)
        local = np.arange(self.degree + 1)
        lagrange = [
            np.prod([(where - j) / (i - j) for j in local if j != i], axis=0) @ gauss / 2 for i in local
        ]
        entries = (np.column_stack(lagrange) * share[:, None]).ravel()
        columns = (panel[:, None] * self.degree + local).ravel()
        matrix = sparse.csr_array(
            (entries, (np.repeat(row, len(local)), columns)), shape=(len(times), len(self.times))
        )
        matrix.eliminate_zeros()
        return matrix
