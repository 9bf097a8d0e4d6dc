"""One inference problem: a case with its maps and its readings, and what follows from those before any
prior."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Array, groups
from ..case import Case
from ..case.sections import Source
from ..maps import Maps
from ..views import Plumes
from . import air
from .checks import Checks
from .errors import estimates_background, is_gaussian, stated_in_full, transport_errors
from .handover import Handover
from .kernels import Kernels
from .linear import Linear
from .mapped import Coding, MappedResponses, Solved, rounded
from .observations import Observations
from .posterior import Periods
from .responses import Place, Places, Responses
from .sizes import normal_cdf
from .survey import Survey

ACCURACY = 0.1  # the mass that arrives in measured tracer tests is commonly off by this much
PRECISION = 1e-4  # of the readings' size: no map is more accurate
UNSEEN = 1e-3  # of the concentration in a well-mixed domain
MOST_LEARNED = 8  # directions of a reference model's error that the sampler carries
WITHOUT_ERROR = ("approximate", "best")


@dataclass(frozen=True)
class Formulation:
    """`on` holds, for each source, the share of each node's time in which it may be on.

    `learned` are changes to [source_map, offset], each with a standard normal score. Where uncertain numbers
    move the maps, `strengths` and `coded` stand for those of the `maps` themselves. `plumes` are those of a
    surface layer. `search_on` is as `on`, and `second` is one in the case's unit of time. A stretch of a
    long record has a `handover`, and its totals
    cover only the nodes in its `core`. Its `scale` is the size of the whole record's readings.
    """

    case: Case
    maps: Maps
    observations: Observations
    on: Array
    learned: Array
    method: str = "marginal"
    strengths: Array | None = None
    coded: Coding | None = None
    plumes: Plumes | None = None
    search_on: Array | None = None
    second: float = 1.0
    surveys: dict[int, Survey] = dataclasses.field(default_factory=dict)
    handover: Handover | None = None
    core: Array | None = None
    scale: float | None = None

    def taking_over(self, handover: Handover) -> "Formulation":
        """The sensors' own offsets count as known."""
        offsets = np.array([handover.offsets.get(name, 0.0) for name in self.maps.sensor.tolist()])
        change = np.pad(offsets[:, None], ((0, 0), (self.maps.source_map.shape[1], 0)))
        return replace(self, maps=self.maps.changed_by(change), handover=handover)

    @property
    def with_error(self) -> bool:
        return self.method not in WITHOUT_ERROR

    @cached_property
    def has_state(self) -> bool:
        maps = self.maps
        return self.case.initial.known is None and not (maps.level is None and maps.error_factor is None)

    @property
    def _had_state(self) -> bool:
        """A later stretch has forgotten it."""
        return self.has_state or bool(self.handover and self.case.initial.known is None)

    @cached_property
    def stated(self) -> bool:
        return stated_in_full(self.case, self.maps.sources, self._had_state, self.observations.noise_stated)

    @cached_property
    def errors(self) -> list[str]:
        return transport_errors(self.case, self.stated) if self.with_error else []

    @property
    def accuracy(self) -> float:
        default = ACCURACY if self.case.readings.path is not None and not self.stated else 0.0
        return default if self.case.readings.accuracy is None else self.case.readings.accuracy

    @cached_property
    def sources(self) -> list[Source]:
        return [self.case.sources.get(name, Source()) for name in self.maps.sources]

    @property
    def is_gaussian(self) -> bool:
        own = self.observations
        given = own.noise_stated, bool(own.censored.any()), self.with_error
        return is_gaussian(self.case, self.maps.sources, self._had_state, *given)

    @cached_property
    def stated_background(self) -> float:
        stated = self.case.readings.background
        return float(stated) if isinstance(stated, int | float) else 0.0

    @cached_property
    def excess(self) -> Array:
        """The readings over what the case says is there anyway, without single spikes."""
        maps, count = self.maps, len(self.observations)
        known = maps.offset + self.stated_background * maps.background
        if self.has_state and maps.level is not None:
            known = known + (self.case.initial.prior.mean or 0.0) * maps.level
        return self.observations.despiked(self.observations.filled - known[:count], maps.source_map)

    @cached_property
    def size(self) -> float:
        """The range of the readings, or their largest if no background is estimated."""
        if self.scale:
            return self.scale
        excess, largest = self.excess, float(np.abs(self.observations.filled).max())
        found = np.ptp(excess) if estimates_background(self.case) else np.abs(excess).max()
        # Where known inputs explain the readings, the size is theirs.
        size = max(float(found), float(np.ptp(self.maps.offset[: len(excess)]))) or largest or 1.0
        return float(f"{size:.4g}")

    def strengths_of(self, maps: Maps) -> Array:
        """Each source's largest reading of a lasting history of one, and of one at a single node."""
        count = len(self.observations)
        blocks = np.abs(maps.source_map[:count]).reshape(count, *self.on.shape) * (self.on > 0)
        return np.column_stack([blocks.sum(2).max(0), blocks.max((0, 2))])

    @cached_property
    def own_strengths(self) -> Array:
        found = self.strengths_of(self.maps) if self.strengths is None else self.strengths
        return rounded(found, found)

    @cached_property
    def views(self) -> dict[str, Array]:
        """Each sensor's sensitivity to each source and node."""
        sensors, matrix = groups(self.observations.sensor), self.maps.source_map
        return {
            name: np.linalg.norm(matrix[rows], axis=0).reshape(self.on.shape)
            for name, rows in sensors.items()
        }

    @cached_property
    def periods(self) -> Periods:
        found = self.periods_of([*self.views.values()], self.maps.nodes)
        return found if self.core is None else replace(found, weights=found.weights * self.core)

    def periods_of(self, views: list[Array], nodes: Array) -> Periods:
        whole = [bool(source.prior.sd or source.constant) for source in self.sources]
        found = Periods.of(views, nodes, self.seen, whole)
        return replace(found, weights=found.weights * self.total_factors[:, None])

    def checks(self, linear: Linear) -> Checks:
        return Checks.of(
            linear, self.observations.sensor, self.maps.nodes, [own.gaussian for own in self.sources]
        )

    def mesh_error(self, histories: Array) -> Array | None:
        """What elements of one degree more change in the readings of these."""
        change = self.maps.change("finer")
        return None if change is None else change[: len(self.observations)] @ np.r_[histories, 1]

    @property
    def total_factors(self) -> Array:
        """From each history's integral to its total: to a mass, where rates have a unit of their own."""
        return np.where(
            self.maps.interior == 0, 1.0, (self.case.units and self.case.units.total_factor) or 1.0
        )

    @cached_property
    def seen(self) -> list[bool]:
        """Whether a sensor sees each source. A stated prior may be wide enough to show through a faint
        map."""
        return [
            bool(lasting > UNSEEN * typical or lasting * (source.prior.sd or 0) > UNSEEN * self.size)
            for source, lasting, typical in zip(
                self.sources, self.own_strengths[:, 0], self.maps.typical, strict=True
            )
        ]

    @cached_property
    def places(self) -> Places:
        """Of the named sources whose centres are uncertain, and of a search."""
        case, priors, found = self.case, self.case.uncertain(), {}
        for index, name in enumerate(self.maps.sources):
            keys = {key: axis for key, (own, axis) in case.uncertain_places().items() if own == name}
            if keys and (self.plumes or name in self.maps.receptors):
                centre, scores = np.array(case.nominal().sources[name].centre), [*map([*priors].index, keys)]
                found[index] = Place(centre, [*keys.values()], scores, [priors[key].at for key in keys])
        if case.search is None:
            return Places(len(priors), found)
        lower, upper = np.array(case.search.corners)
        axes, slots = (
            np.flatnonzero(upper > lower).tolist(),
            range(len(self.on), len(self.on) + case.search.most),
        )
        quantiles: list[Callable[[float], float]] = [
            functools.partial(_uniform, lower[at], upper[at]) for at in axes
        ]
        for count, slot in enumerate(slots):
            first = len(priors) + count * len(axes)
            found[slot] = Place(lower, axes, [*range(first, first + len(axes))], quantiles)
        return Places(len(priors), found, slots, self.search_on, len(self.observations))

    @property
    def values(self) -> Array:
        """What the method conditions on."""
        return self.observations.value - self.observations.true_error * (self.method == "best")

    @property
    def wanders(self) -> bool:
        return bool(self.handover and self.errors and estimates_background(self.case))

    @cached_property
    def coding(self) -> Coding:
        maps = self.maps
        shape = len(maps.time), maps.source_map.shape[1] + 3
        if self.coded or self.plumes:
            return self.coded or Coding(shape, len(maps.sources), None)
        return Coding(shape, len(maps.sources), Kernels.of(maps, len(self.observations)))

    def responses(self, emulator: Callable[[Array], Solved | None] | None = None) -> Responses:
        """`emulator` gives the site at the scores of the uncertain numbers."""
        if self.plumes:
            errors = air.priors(self.plumes.unmeasured, bool(self.case.flow.roughness)) if self.errors else {}
            return air.AirResponses(self.maps, self.places, self.plumes, self.case.uncertain(), errors)
        learned = list(self.learned[: MOST_LEARNED * self.with_error])
        return MappedResponses(self.maps, self.coding, self.errors, learned, self.places, emulator)


def _uniform(lower: float, upper: float, score: float) -> float:
    return lower + (upper - lower) * normal_cdf(score)
