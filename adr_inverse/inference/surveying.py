"""A formulation's sources that roam: their surveys before the sampling, and their places after it."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..views import SEARCH
from .formulation import UNSEEN, Formulation
from .mapped import Solved
from .model import Model, State
from .survey import Survey

OUTSIDE = "a centre's prior lies almost wholly outside the domain. Move it."


def surveyed(form: Formulation, emulator: Callable[[Array], Solved | None] | None) -> Formulation:
    """With a survey for each source that roams, which also gives a named one's strengths."""
    responses, places, search = form.responses(emulator), form.places, form.case.search
    frame, surveys, strengths = responses.frame(np.zeros(responses.dimension)), {}, form.own_strengths.copy()
    if frame is None:
        raise form.case.refuse("sources", OUTSIDE)
    for source in places.of.keys() - places.slots:
        given = form.on[source], form.sources[source].constant, len(form.observations)
        own = surveys[source] = Survey.of(frame, source, places.of[source], *given)
        if own.inside.mean() < 0.02:
            raise form.case.refuse("sources", OUTSIDE)
        strengths[source] = np.quantile(own.strengths[own.inside], 0.75, axis=0).clip(
            0.03 * own.strengths.max(0)
        )
    if search and form.search_on is not None:
        slot = places.slots[0]
        own = Survey.of(frame, slot, places.of[slot], form.search_on, search.constant, len(form.observations))
        surveys |= dict.fromkeys(places.slots, own)
        if not own.strengths[:, 0].max() > UNSEEN * (form.plumes or form.maps.receptors[SEARCH]).typical:
            raise form.case.refuse(
                "search.box",
                "no sensor sees any place in it while it may be on. Check the positions, the times, and "
                "the flow's direction: a wind's is where it comes from.",
            )
    return replace(form, surveys=surveys, strengths=strengths, coded=form.coding)


def placed(form: Formulation, model: Model, state: State) -> Formulation:
    """With the maps of the named sources that roam at that state's places."""
    design = model.responses.at(state.transport) if form.places.of.keys() - form.places.slots else None
    return replace(form, maps=replace(form.maps, source_map=design.dense()[:, :-3])) if design else form


def displaced(form: Formulation, numbers: Array) -> Array:
    """Draws of the numbers' scores. Under a wind, those of a centre become the source's own and not those
    of where its plume begins, as a search's do."""
    numbers, rng = numbers.copy(), np.random.default_rng([form.case.inference.seed, 12])
    for place in (own for at, own in form.places.of.items() if at not in form.places.slots):
        for axis, at, quantile in zip(place.axes, place.scores, place.quantiles, strict=True):
            if form.plumes and form.errors and axis < 2:
                kept = 1 / (1 + (form.plumes.displacement / (quantile(0.5) - quantile(-0.5))) ** 2)
                numbers[..., at] = kept * numbers[..., at] + math.sqrt(1 - kept) * rng.normal(
                    size=numbers.shape[:2]
                )
    return numbers
