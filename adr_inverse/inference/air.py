"""The design under a wind record, where it is cheap enough to compute at every score."""

import math
from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..case.fields import Uncertain
from ..maps import Maps
from ..views import SEARCH, Air, Plumes, View
from .responses import Frame, Places, Responses

STABLEST = 0.1  # K: the temperature scale of a clear night


def priors(unmeasured: set[str], roughness_stated: bool) -> dict[str, Callable[[float], float]]:
    """The fields of `Air` that are uncertain, each as a function of a standard normal score."""
    usual, spread = Air(), 1.5 if "sd_theta" in unmeasured else 1.25
    found: dict[str, Callable[[float], float]] = {
        "schmidt": lambda score: usual.schmidt * 1.2**score,
        "spread": lambda score: usual.spread * spread**score,
        "direction": lambda score: 3.0 * score,
        "speed": lambda score: 1.08**score,
    }
    if "obukhov" in unmeasured:
        found["stability"] = lambda score: STABLEST * (1 - math.exp(score))
    if "ustar" in unmeasured and not roughness_stated:
        found["roughness"] = lambda score: usual.roughness * 3.0**score
    return found


class AirResponses(Responses):
    def __init__(
        self,
        maps: Maps,
        places: Places,
        plumes: Plumes,
        numbers: dict[str, Uncertain],
        errors: dict[str, Callable[[float], float]],
    ) -> None:
        super().__init__(maps, places, [f"discrepancy.{name}" for name in errors])
        self._plumes, self._numbers, self._priors = plumes, numbers, errors
        self.unseen = [places.dimension + at for at, name in enumerate(errors) if name == "speed"]

    def _air(self, scores: Array) -> dict[str, float]:
        pairs = zip(self._priors.items(), scores[self.places.dimension :].tolist(), strict=True)
        return {name: prior(score) for (name, prior), score in pairs}

    def values(self, scores: Array) -> dict[str, float]:
        return dict(zip(self.errors, self._air(scores).values(), strict=True))

    def frame(self, scores: Array) -> Frame | None:
        pairs = zip(self._numbers.items(), scores.tolist(), strict=False)
        numbers = {key: prior.at(score) for (key, prior), score in pairs}
        if numbers.get("flow.scale", 1) <= 0:
            return None
        offset, sway, named = self._plumes.under(Air(**self._air(scores)), numbers)

        def view(source: int, place: Array | None) -> View | None:
            return named(SEARCH if source in self.places.slots else self.maps.sources[source], place)

        return Frame(np.column_stack([np.zeros(len(offset)), np.ones(len(offset)), offset]), view, sway)
