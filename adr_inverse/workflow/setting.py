"""All that the inference is given: the readings, the maps, and the physics if numbers are uncertain."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sparse

from ..arrays import Array
from ..inference.emulator import Physics
from ..inference.formulation import Formulation
from ..inference.observations import Observations
from ..maps import Maps
from ..site import Site
from .air import AirModel, model_of
from .model import Model, error_shape
from .physics import Roaming
from .reference import LearnedError, learn, reference_site


@dataclass(frozen=True)
class Setting:
    """For a stencil, `ideal` is the source map of the operator that it approximates."""

    form: Formulation
    physics: Physics | None = None
    ideal: Array | None = None

    @classmethod
    def of(cls, site: Site, model: Model) -> "Setting":
        """`model` is the site's, at the medians of the uncertain numbers."""
        case, team, uncertain = site.case, model.team, bool(site.case.uncertain())
        reference = reference_site(site, "run", team) if case.model_error else None
        maps, real = model.maps(with_fields=not uncertain), reference or site
        true = model_of(replace(real, case=real.case.true()), team) if reference or uncertain else model
        needed = site.measured is None or "best" in case.inference.methods
        true_error = true.true_error()["readings"] if needed else np.zeros(len(site.rows))
        made = None if site.measured else true.maps(true is model, with_error=False)
        learned = learn(site, reference, team) if reference else None
        form = formulate(site, maps, observe(site, made, true_error), learned)
        if site.stencil:
            weights, centres = model.stencil_weights()
            ideal = model.varied(model.case.replace({"sensors.operator": "pde"})).maps().take(centres)
            maps = replace(maps.combined(weights, centres), typical=0.0)
            return cls(
                formulate(site, maps, form.observations.combined(weights, centres)), None, ideal.source_map
            )
        if isinstance(model, AirModel):
            return cls(replace(form, plumes=model.plumes))
        roaming = Roaming(site, model)
        if roaming.numbers:
            form = replace(form, maps=roaming.added_to(form.maps, model))
            return cls(form, roaming.physics(form.errors, learned))
        return cls(formulate(site, roaming.completed(model, maps, form.errors), form.observations, learned))

    @classmethod
    def of_maps(cls, site: Site) -> "Setting":
        maps, case = site.maps, site.case
        assert maps is not None
        shaped = case.initial.prior.length or case.initial.prior.gamma or "gamma" in maps.error_shape
        if maps.error_shape and shaped and maps.error_shape != error_shape(case):
            remedy = "State the same, or export them again."
            raise case.refuse("initial.prior", f"the maps were exported for {maps.error_shape}. {remedy}")
        if site.measured is None and site.truth() is None:
            raise case.refuse("readings.path", "is missing. Give it, or a truth for each source of the maps.")
        state = case.initial.truth if isinstance(case.initial.truth, float) else 0.0
        true_error = state * (maps.background if maps.level is None else maps.level)
        return cls(formulate(site, maps, observe(site, None if site.measured else maps, true_error)))


def formulate(
    site: Site,
    maps: Maps,
    observations: Observations,
    learned: LearnedError | None = None,
    nodes: slice = slice(None),
) -> Formulation:
    """For those of the site's `nodes`."""
    on = np.ones((len(maps.sources), len(site.clock.nodes)))
    for row, name in zip(on, maps.sources, strict=True):
        row[:] = site.tables.get(f"sources.{name}.on", 1.0)
    return Formulation(
        site.case,
        learned.correct(maps) if learned else maps,
        observations,
        on[:, nodes],
        learned.directions() if learned else np.zeros((0, 0, 0)),
        search_on=site.tables.get("search.on", np.ones(len(maps.nodes))),
        second=1 / site.clock.seconds,
    )


def observe(site: Site, true_maps: Maps | None, true_error: Array) -> Observations:
    """The measured readings, or else synthetic ones from `true_maps`, with noise only if its size is
    stated."""
    case, measured, count = site.case, site.measured, len(site.rows) - site.predicted
    sd: Any = measured.sd if measured and measured.sd is not None else case.readings.noise_sd
    if true_maps is None:
        assert measured is not None
        values, censored, line = measured.value, measured.censored, measured.line
    else:
        background = case.readings.background if isinstance(case.readings.background, int | float) else 0
        clean = true_maps.source_map @ site.truth() + true_maps.offset + background * true_maps.background
        clean = (clean + true_error)[:count]
        if case.readings.relative_noise and not (sd := case.readings.relative_noise * abs(np.median(clean))):
            raise case.refuse("readings.relative_noise", "the median reading is zero. Use noise_sd.")
        added = sd if case.readings.noise_sd or case.readings.relative_noise else 0.0
        values = clean + added * np.random.default_rng([case.inference.seed, 2]).standard_normal(count)
        censored, line = np.zeros(count, dtype=bool), None
    covariance = sparse.diags_array(
        np.broadcast_to(1.0 if sd is None else np.square(sd), count), format="csr"
    )
    sensor, time = site.sites.names[site.rows.site[:count]], site.rows.time[:count]
    stated = sd is not None and not (measured and measured.relative)
    return Observations(sensor, time, values, censored, covariance, stated, true_error[:count], line)
