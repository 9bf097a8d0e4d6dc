"""From a formulation to its model: what is stated is fixed, and what is left out gets a prior.

Priors are scaled by the size of the readings and of the maps, so that no unit matters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from ..arrays import Array, groups, leading_directions, rms
from ..views import Air
from . import events, turbulence
from .errors import estimates_background
from .formulation import PRECISION, Formulation
from .handover import LEAST_EVENT
from .mapped import Solved, rounded
from .model import Model
from .noise import NoiseModel
from .sizes import ABSENT, Size
from .terms import Baseline, Events, Matern, Term

BROAD = 10.0  # times the largest reading: a prior that says nothing
FIELD_TOLERANCE = 3e-4  # of the strongest direction in which the sensors see the initial state
OPEN = 0.5  # of the readings' size: the sd of a long record's initial state, on which little depends


@dataclass(frozen=True)
class Priors:
    form: Formulation

    def _outline(self, on: Array, strengths: Array, constant: bool) -> events.Source:
        form = self.form
        nodes, (lasting, brief) = np.array(form.maps.nodes), (form.size / (strengths + 1e-300)).tolist()
        return events.Source(nodes, on, lasting, brief, constant, float(np.quantile(np.diff(nodes), 0.25)))

    def _slot(self, index: int) -> Term:
        """Its view has a norm of one, so its heights are those of a typical place that is seen."""
        form = self.form
        assert form.case.search and form.search_on is not None
        own = form.surveys[index]
        strengths = own.prior @ (own.strengths / (own.norms[:, None] + 1e-300))
        outline = self._outline(form.search_on, rounded(strengths, strengths), form.case.search.constant)
        return Events(index, outline._replace(chance=1.0))

    @cached_property
    def _expected(self) -> Array:
        """The strengths that scale the priors. A source is no larger for being seldom upwind of a sensor, or
        much larger for being far from them: so under a wind, its strength is that in the wind that suits it
        best, and half way from there to the strongest source's."""
        form = self.form
        fixed = [at for at in range(len(form.on)) if at not in form.places.of]
        if not (form.plumes and fixed):
            return form.own_strengths
        views = [form.plumes.under(Air(direction=turn), {})[2] for turn in range(0, 360, 15)]
        names, found = form.maps.sources, form.own_strengths.copy()
        best = np.array(
            [max(np.abs(own.gain).max() for view in views if (own := view(names[at], None))) for at in fixed]
        )
        found[fixed] = np.sqrt(best * best.max())[:, None]
        return rounded(found, found)

    def _release(self, index: int) -> Term:
        form = self.form
        source, nodes, on = form.sources[index], form.maps.nodes, form.on[index]
        heights = form.size / (self._expected[index] + 1e-300)
        if not source.gaussian:
            outline = self._outline(on, self._expected[index], source.constant)
            if form.handover:
                least = (
                    form.wanders * LEAST_EVENT * form.handover.wander.median * float(heights[0]) / form.size
                )
                outline = outline._replace(chance=float(form.handover.chances[index]), least=least)
            return Events(index, outline)
        prior, span = source.prior, float(np.ptp(nodes))
        length = math.inf if source.constant else prior.length
        return Matern(
            index,
            f"sources.{form.maps.sources[index]}.prior",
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
        form = self.form
        unknown = form.has_state and form.case.initial.prior.mean is None and form.maps.level is not None
        unknown = unknown and not form.wanders  # a stretch is told its background
        return unknown and estimates_background(form.case) and not (form.maps.interior == 1).all()

    @cached_property
    def baseline(self) -> Baseline:
        form = self.form
        case, maps, value = form.case, form.maps, form.observations.value
        first = maps.source_map.shape[1] + len(form.places.slots) * len(maps.nodes)
        mean = case.initial.prior.mean
        if not form.with_error:
            return Baseline(None, first, (0.0, form.stated_background), ABSENT, 0.0, (False, False))
        has_level, cap = form.has_state and maps.level is not None, math.inf
        if self._mimics_inlet:
            falls = [
                form.excess[rows[:3]].mean() - form.excess[rows].min()
                for rows in groups(form.observations.sensor).values()
            ]
            cap = float(f"{max(*falls, PRECISION * form.size):.2g}")
        level = Size(OPEN * form.size) if form.wanders else Size(3e-4 * form.size, 10.0, cap)
        level = level if has_level and mean is None else ABSENT
        unit = rms(maps.background) if estimates_background(case) else 0.0
        broad = float(f"{BROAD * (np.abs(value).max() or 1) / unit:.2g}") if unit else 0.0
        bounded = self._mimics_inlet, bool(form.observations.censored.any())
        centre = float(f"{np.median(form.excess) / unit:.3g}") if unit else form.stated_background
        if unit and form.handover and form.handover.background:
            centre, broad = form.handover.background[0], max(form.handover.background[1], 1e-9 * broad)
        return Baseline(None, first, ((mean or 0.0) * has_level, centre), level, broad, bounded)

    def noise(self) -> NoiseModel:
        form = self.form
        size, span = form.size, float(np.ptp(form.maps.nodes))
        observations = replace(form.observations, value=rounded(form.values, size / 16))
        unit = size / math.sqrt(np.median(observations.covariance.diagonal()))
        offsets = Size(1e-3 * size, 8.0) if form.errors else ABSENT
        sizes = [
            Size(1.0) if observations.noise_stated else Size(0.02 * unit, 8.0),
            ABSENT if form.stated else Size(0.01, 5.0, cap=1.0),
            Size(3e-3 * size, 8.0) if form.errors else ABSENT,
            Size(span / 2, 3.0 if form.errors else 1.0),
            Size(0.1 * size, 10.0) if form.case.readings.offsets and form.with_error else offsets,
            Size(1e-3 * size, 5.0) if form.errors else ABSENT,
            Size(0.015, 3.0, cap=0.2) if form.errors else ABSENT,
            Size(span / 20, 2.5 if form.errors else 1.0, cap=span / 5),
            Size(0.05, 2.0, cap=0.5, chance=0.5) if form.errors else ABSENT,
        ]
        least = max(PRECISION * size, form.observations.resolution / 2 * (not observations.noise_stated))
        given = least * (not form.stated), not form.stated
        if form.plumes and form.errors:
            priors = turbulence.priors(sizes[0], size, span, form.second, form.case.readings.offsets)
            return turbulence.Turbulence(observations, priors, *given, form.second)
        unlike = tuple(form.handover.offsets) if form.handover and form.errors else ()
        sizes += [Size(1.0, 4.0)] * len(unlike)
        if form.handover and form.handover.noise is not None:
            pairs = zip(sizes, form.handover.noise.T.tolist(), strict=True)
            sizes = [replace(own, centre=centre, spread=spread) for own, (centre, spread) in pairs]
        return NoiseModel(observations, tuple(sizes), *given, unlike=unlike)

    @cached_property
    def field_directions(self) -> Array | None:
        """The directions of the error factor that the sampler carries. The exact posterior takes all."""
        form = self.form
        factor, state, level = form.maps.error_factor, form.case.initial, np.asarray(form.maps.level)
        if factor is None or form.is_gaussian:
            return None
        directions = leading_directions(factor, FIELD_TOLERANCE)
        if self._mimics_inlet and not (state.infer or state.prior.sd or state.prior.gamma) and factor.any():
            # The level alone stands for the part that reads like it.
            like = (level - level.mean()) @ factor @ directions
            directions = directions @ scipy.linalg.null_space(like[None])
        return directions

    @cached_property
    def field(self) -> tuple[Array, Size]:
        """The readings of the initial state's fluctuation and then of the background's wander, which share a
        scale; and the prior of that."""
        form = self.form
        factor, sd = self._fluctuation
        if not (form.wanders and form.handover):
            return factor, sd
        wander, prior = form.handover.wander_at(form.maps.time, form.maps.nodes), form.handover.wander
        both = np.hstack([factor * sd.median / prior.median, wander])
        return both, prior

    @property
    def _fluctuation(self) -> tuple[Array, Size]:
        form = self.form
        factor, prior = form.maps.error_factor, form.case.initial.prior
        wanted = form.has_state and form.with_error
        if factor is None or not (wanted and (factor.any() or form.case.initial.infer)):
            return np.zeros((len(form.maps.time), 0)), ABSENT
        if self.field_directions is not None:
            factor = factor @ self.field_directions
            factor = rounded(factor, np.abs(factor).max(initial=0))
        gain = float(f"{np.linalg.norm(factor, axis=1).max() or 1:.3g}")
        stated = 1.0 if prior.gamma else prior.sd
        unknown = Size(OPEN * form.size / gain) if form.wanders else Size(0.01 * form.size / gain, 10.0)
        return factor, Size(stated) if stated else unknown

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        form = self.form
        kept = [at for at, source in enumerate(form.sources) if form.seen[at] or source.prior.sd]
        return (*map(self._release, kept), *map(self._slot, form.places.slots), self.baseline)

    def model(self, emulator: Callable[[Array], Solved | None] | None = None) -> Model:
        form = self.form
        return Model(form.responses(emulator), self.terms, self.noise(), *self.field, form.size, form.surveys)
