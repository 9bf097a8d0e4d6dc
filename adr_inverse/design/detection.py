"""Sensor placement to detect a leak at any of many places."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from .placement import CALL_EFFORT, Placement, choose

DETECTABLE = 5.0  # times the noise
UNSEEN = 1e-3  # of a good site's information on a usual place: less than this is as bad as none


class _Detection:
    """The root mean square, over the places, of the smallest leak that shows. Places that are seen badly
    dominate it. A set of sites is held as its information on each place."""

    def __init__(self, information: Array) -> None:
        self.information, self.sites, self.effort = information, len(information), 0.0
        good = np.quantile(information, 0.9, axis=0)
        self.empty = np.full(information.shape[1], UNSEEN * np.median(good[good > 0]))

    def extend(self, root: Array, sites: Iterable[int]) -> Array:
        self.effort += CALL_EFFORT
        return root + self.information[list(sites)].sum(0)

    def value(self, root: Array) -> float:
        return float(DETECTABLE * np.sqrt(np.mean(1 / root)))

    def price(self, site: int) -> float:
        return 30.0 * len(self.empty)

    def gains(self, root: Array, sites: Iterable[int]) -> Array:
        own = self.information[list(sites)]
        self.effort += CALL_EFFORT + 30 * own.size
        return self.value(root) - DETECTABLE * np.sqrt(np.mean(1 / (root + own), axis=1))


def place_to_detect(
    information: Array, fixed: Iterable[int], count: int | None, budget: float | None, cost: Array
) -> tuple[Placement, Array]:
    """The sites, and the smallest leak that they and the `fixed` ones detect at each place.

    `information` is (sites, places): the squared norm of a site's whitened readings of a leak of one.
    """
    placement = choose(_Detection(information), list(fixed), count, budget, cost)
    with np.errstate(divide="ignore"):
        return placement, DETECTABLE / np.sqrt(information[[*fixed, *placement.sites]].sum(0))
