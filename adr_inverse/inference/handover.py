"""What a stretch of a long record takes over from its neighbour, and the wander of its background."""

from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array
from .sizes import Size

LEAST_EVENT = 5.0  # times the wander in its time: a lower release counts as background
WANDER_MODES = 48  # as many as an event has, or one would fit the background better


@dataclass(frozen=True)
class Tuning:
    """How a stretch's chains ended: draws of the scores of the `noise`'s sizes, one chain's `steps`, and each
    one's `transport`."""

    noise: Array
    steps: dict[object, float]
    transport: tuple[Array, ...]


@dataclass(frozen=True)
class Handover:
    """`chances` are each source's of any event.

    At the `time`, the background has this mean and sd, unless nothing is known of it, and each sensor reads
    its `offsets` more. From then on it wanders, by an sd over the stretch that has the prior `wander`.
    `noise` has the means and the sds of the scores of the noise's sizes, and `steps` are a tuned chain's.
    Each chain's `transport` is that of the latest stretch with a release.
    """

    chances: Array
    time: float
    wander: Size
    background: tuple[float, float] | None = None
    offsets: dict[str, float] = field(default_factory=dict)
    noise: Array | None = None
    steps: dict[object, float] = field(default_factory=dict)
    transport: tuple[Array, ...] = ()

    def wander_at(self, times: Array, nodes: Array) -> Array:
        """A trend and a Brownian motion that are zero at its `time`, on standard normal weights."""
        share, mode = (
            (np.r_[times, self.time][:, None] - nodes[0]) / np.ptp(nodes),
            np.arange(1, WANDER_MODES),
        )
        columns = np.hstack([share, np.sqrt(2) * np.cos(np.pi * mode * share) / (np.pi * mode)])
        return columns[:-1] - columns[-1]
