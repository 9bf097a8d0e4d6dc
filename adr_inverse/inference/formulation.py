"""From a case to its model: what is stated is fixed, and what is left out gets a prior.

Priors are scaled by the size of the readings and of the maps, so that no unit matters.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from ..arrays import Array, groups, leading_directions, rms
from ..case import Case
from ..case.sections import Source
from ..maps import Maps
from ..views import SEARCH, Air, Plumes
from . import air, events, turbulence
from .checks import Checks
from .errors import estimates_background, is_gaussian, stated_in_full, transport_errors
from .handover import LEAST_EVENT, Handover
from .kernels import Kernels
from .linear import Linear
from .mapped import Coding, MappedResponses, Solved, rounded
from .model import Model, State
from .noise import NoiseModel
from .observations import Observations
from .posterior import Periods
from .responses import Place, Places, Responses
from .sizes import ABSENT, Size, normal_cdf
from .survey import Survey
from .terms import Baseline, Events, Matern, Term

ACCURACY = 0.1  # the mass that arrives in measured tracer tests is commonly off by this much
BROAD = 10.0  # times the largest reading: a prior that says nothing
PRECISION = 1e-4  # of the readings' size: no map is more accurate
FIELD_TOLERANCE = 3e-4  # of the strongest direction in which the sensors see the initial state
UNSEEN = 1e-3  # of the concentration in a well-mixed domain
OPEN = 0.5  # of the readings' size: the sd of a long record's initial state, on which little depends
MOST_LEARNED = 8  # directions of a reference model's error that the sampler carries
OUTSIDE = "a centre's prior lies almost wholly outside the domain. Move it."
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
    def _has_state(self) -> bool:
        maps = self.maps
        return self.case.initial.known is None and not (maps.level is None and maps.error_factor is None)

    @property
    def _had_state(self) -> bool:
        """A later stretch has forgotten it."""
        return self._has_state or bool(self.handover and self.case.initial.known is None)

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
    def _stated_background(self) -> float:
        stated = self.case.readings.background
        return float(stated) if isinstance(stated, int | float) else 0.0

    @cached_property
    def excess(self) -> Array:
        """The readings over what the case says is there anyway, without single spikes."""
        maps, count = self.maps, len(self.observations)
        known = maps.offset + self._stated_background * maps.background
        if self._has_state and maps.level is not None:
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
    def _strengths(self) -> Array:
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
                self.sources, self._strengths[:, 0], self.maps.typical, strict=True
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

    def surveyed(self, emulator: Callable[[Array], Solved | None] | None) -> "Formulation":
        """With a survey for each source that roams, which also gives a named one's strengths."""
        responses, places, search = self.responses(emulator), self.places, self.case.search
        frame, surveys, strengths = responses.frame(np.zeros(responses.dimension)), {}, self._strengths.copy()
        if frame is None:
            raise self.case.refuse("sources", OUTSIDE)
        for source in places.of.keys() - places.slots:
            given = self.on[source], self.sources[source].constant, len(self.observations)
            own = surveys[source] = Survey.of(frame, source, places.of[source], *given)
            if own.inside.mean() < 0.02:
                raise self.case.refuse("sources", OUTSIDE)
            strengths[source] = np.quantile(own.strengths[own.inside], 0.75, axis=0).clip(
                0.03 * own.strengths.max(0)
            )
        if search and self.search_on is not None:
            slot = places.slots[0]
            own = Survey.of(
                frame, slot, places.of[slot], self.search_on, search.constant, len(self.observations)
            )
            surveys |= dict.fromkeys(places.slots, own)
            if not own.strengths[:, 0].max() > UNSEEN * (self.plumes or self.maps.receptors[SEARCH]).typical:
                raise self.case.refuse(
                    "search.box",
                    "no sensor sees any place in it while it may be on. Check the positions, the times, and "
                    "the flow's direction: a wind's is where it comes from.",
                )
        return replace(self, surveys=surveys, strengths=strengths, coded=self.coding)

    def placed(self, model: Model, state: State) -> "Formulation":
        """With the maps of the named sources that roam at that state's places."""
        design = model.responses.at(state.transport) if self.places.of.keys() - self.places.slots else None
        return replace(self, maps=replace(self.maps, source_map=design.dense()[:, :-3])) if design else self

    def _outline(self, on: Array, strengths: Array, constant: bool) -> events.Source:
        nodes, (lasting, brief) = np.array(self.maps.nodes), (self.size / (strengths + 1e-300)).tolist()
        return events.Source(nodes, on, lasting, brief, constant, float(np.quantile(np.diff(nodes), 0.25)))

    def _slot(self, index: int) -> Term:
        """Its view has a norm of one, so its heights are those of a typical place that is seen."""
        assert self.case.search and self.search_on is not None
        own = self.surveys[index]
        strengths = own.prior @ (own.strengths / (own.norms[:, None] + 1e-300))
        outline = self._outline(self.search_on, rounded(strengths, strengths), self.case.search.constant)
        return Events(index, outline._replace(chance=1.0))

    @cached_property
    def _expected(self) -> Array:
        """The strengths that scale the priors. A source is no larger for being seldom upwind of a sensor, or
        much larger for being far from them: so under a wind, its strength is that in the wind that suits it
        best, and half way from there to the strongest source's."""
        fixed = [at for at in range(len(self.on)) if at not in self.places.of]
        if not (self.plumes and fixed):
            return self._strengths
        views = [self.plumes.under(Air(direction=turn), {})[2] for turn in range(0, 360, 15)]
        names, found = self.maps.sources, self._strengths.copy()
        best = np.array(
            [max(np.abs(own.gain).max() for view in views if (own := view(names[at], None))) for at in fixed]
        )
        found[fixed] = np.sqrt(best * best.max())[:, None]
        return rounded(found, found)

    def displaced(self, numbers: Array) -> Array:
        """Draws of the numbers' scores. Under a wind, those of a centre become the source's own and not those
        of where its plume begins, as a search's do."""
        numbers, rng = numbers.copy(), np.random.default_rng([self.case.inference.seed, 12])
        for place in (own for at, own in self.places.of.items() if at not in self.places.slots):
            for axis, at, quantile in zip(place.axes, place.scores, place.quantiles, strict=True):
                if self.plumes and self.errors and axis < 2:
                    kept = 1 / (1 + (self.plumes.displacement / (quantile(0.5) - quantile(-0.5))) ** 2)
                    numbers[..., at] = kept * numbers[..., at] + math.sqrt(1 - kept) * rng.normal(
                        size=numbers.shape[:2]
                    )
        return numbers

    def _release(self, index: int) -> Term:
        source, nodes, on = self.sources[index], self.maps.nodes, self.on[index]
        heights = self.size / (self._expected[index] + 1e-300)
        if not source.gaussian:
            outline = self._outline(on, self._expected[index], source.constant)
            if self.handover:
                least = (
                    self.wanders * LEAST_EVENT * self.handover.wander.median * float(heights[0]) / self.size
                )
                outline = outline._replace(chance=float(self.handover.chances[index]), least=least)
            return Events(index, outline)
        prior, span = source.prior, float(np.ptp(nodes))
        length = math.inf if source.constant else prior.length
        return Matern(
            index,
            f"sources.{self.maps.sources[index]}.prior",
            nodes,
            on,
            prior.mean,
            Size(prior.sd) if prior.sd else Size(heights[0] / 2, 4.0),
            Size(length) if length else Size(span / 10, 3.0),
            bool(source.nonnegative),
        )

    @property
    def _mimics_inlet(self) -> bool:
        """Whether a uniform initial state, a background and a constant inlet can cancel each other.

        The state is then taken to be the background, plus no more than the readings show being flushed out.
        """
        unknown = self._has_state and self.case.initial.prior.mean is None and self.maps.level is not None
        unknown = unknown and not self.wanders  # a stretch is told its background
        return unknown and estimates_background(self.case) and not (self.maps.interior == 1).all()

    @cached_property
    def baseline(self) -> Baseline:
        case, maps, value = self.case, self.maps, self.observations.value
        first = maps.source_map.shape[1] + len(self.places.slots) * len(maps.nodes)
        mean = case.initial.prior.mean
        if not self.with_error:
            return Baseline(None, first, (0.0, self._stated_background), ABSENT, 0.0, (False, False))
        has_level, cap = self._has_state and maps.level is not None, math.inf
        if self._mimics_inlet:
            falls = [
                self.excess[rows[:3]].mean() - self.excess[rows].min()
                for rows in groups(self.observations.sensor).values()
            ]
            cap = float(f"{max(*falls, PRECISION * self.size):.2g}")
        level = Size(OPEN * self.size) if self.wanders else Size(3e-4 * self.size, 10.0, cap)
        level = level if has_level and mean is None else ABSENT
        unit = rms(maps.background) if estimates_background(case) else 0.0
        broad = float(f"{BROAD * (np.abs(value).max() or 1) / unit:.2g}") if unit else 0.0
        bounded = self._mimics_inlet, bool(self.observations.censored.any())
        centre = float(f"{np.median(self.excess) / unit:.3g}") if unit else self._stated_background
        if unit and self.handover and self.handover.background:
            centre, broad = self.handover.background[0], max(self.handover.background[1], 1e-9 * broad)
        return Baseline(None, first, ((mean or 0.0) * has_level, centre), level, broad, bounded)

    @property
    def values(self) -> Array:
        """What the method conditions on."""
        return self.observations.value - self.observations.true_error * (self.method == "best")

    def noise(self) -> NoiseModel:
        size, span = self.size, float(np.ptp(self.maps.nodes))
        observations = replace(self.observations, value=rounded(self.values, size / 16))
        unit = size / math.sqrt(np.median(observations.covariance.diagonal()))
        offsets = Size(1e-3 * size, 8.0) if self.errors else ABSENT
        sizes = [
            Size(1.0) if observations.noise_stated else Size(0.02 * unit, 8.0),
            ABSENT if self.stated else Size(0.01, 5.0, cap=1.0),
            Size(3e-3 * size, 8.0) if self.errors else ABSENT,
            Size(span / 2, 3.0 if self.errors else 1.0),
            Size(0.1 * size, 10.0) if self.case.readings.offsets and self.with_error else offsets,
            Size(1e-3 * size, 5.0) if self.errors else ABSENT,
            Size(0.015, 3.0, cap=0.2) if self.errors else ABSENT,
            Size(span / 20, 2.5 if self.errors else 1.0, cap=span / 5),
            Size(0.05, 2.0, cap=0.5, chance=0.5) if self.errors else ABSENT,
        ]
        least = max(PRECISION * size, self.observations.resolution / 2 * (not observations.noise_stated))
        given = least * (not self.stated), not self.stated
        if self.plumes and self.errors:
            priors = turbulence.priors(sizes[0], size, span, self.second, self.case.readings.offsets)
            return turbulence.Turbulence(observations, priors, *given, self.second)
        unlike = tuple(self.handover.offsets) if self.handover and self.errors else ()
        sizes += [Size(1.0, 4.0)] * len(unlike)
        if self.handover and self.handover.noise is not None:
            pairs = zip(sizes, self.handover.noise.T.tolist(), strict=True)
            sizes = [replace(own, centre=centre, spread=spread) for own, (centre, spread) in pairs]
        return NoiseModel(observations, tuple(sizes), *given, unlike=unlike)

    @cached_property
    def field_directions(self) -> Array | None:
        """The directions of the error factor that the sampler carries. The exact posterior takes all."""
        factor, state, level = self.maps.error_factor, self.case.initial, np.asarray(self.maps.level)
        if factor is None or self.is_gaussian:
            return None
        directions = leading_directions(factor, FIELD_TOLERANCE)
        if self._mimics_inlet and not (state.infer or state.prior.sd or state.prior.gamma) and factor.any():
            # The level alone stands for the part that reads like it.
            like = (level - level.mean()) @ factor @ directions
            directions = directions @ scipy.linalg.null_space(like[None])
        return directions

    @property
    def wanders(self) -> bool:
        return bool(self.handover and self.errors and estimates_background(self.case))

    @cached_property
    def field(self) -> tuple[Array, Size]:
        """The readings of the initial state's fluctuation and then of the background's wander, which share a
        scale; and the prior of that."""
        factor, sd = self._fluctuation
        if not (self.wanders and self.handover):
            return factor, sd
        wander, prior = self.handover.wander_at(self.maps.time, self.maps.nodes), self.handover.wander
        both = np.hstack([factor * sd.median / prior.median, wander])
        return both, prior

    @property
    def _fluctuation(self) -> tuple[Array, Size]:
        factor, prior = self.maps.error_factor, self.case.initial.prior
        wanted = self._has_state and self.with_error
        if factor is None or not (wanted and (factor.any() or self.case.initial.infer)):
            return np.zeros((len(self.maps.time), 0)), ABSENT
        if self.field_directions is not None:
            factor = factor @ self.field_directions
            factor = rounded(factor, np.abs(factor).max(initial=0))
        gain = float(f"{np.linalg.norm(factor, axis=1).max() or 1:.3g}")
        stated = 1.0 if prior.gamma else prior.sd
        unknown = Size(OPEN * self.size / gain) if self.wanders else Size(0.01 * self.size / gain, 10.0)
        return factor, Size(stated) if stated else unknown

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        kept = [at for at, source in enumerate(self.sources) if self.seen[at] or source.prior.sd]
        return (*map(self._release, kept), *map(self._slot, self.places.slots), self.baseline)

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

    def model(self, emulator: Callable[[Array], Solved | None] | None = None) -> Model:
        return Model(self.responses(emulator), self.terms, self.noise(), *self.field, self.size, self.surveys)


def _uniform(lower: float, upper: float, score: float) -> float:
    return lower + (upper - lower) * normal_cdf(score)
