"""The maps of a site on open ground, and its wind as tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..arrays import Array
from ..maps import Maps
from ..parallel import Team
from ..results import Results
from ..site import Site
from ..site.air import overlaps, windows
from ..views import Air
from .model import Model
from .stages import Arrays

if TYPE_CHECKING:
    from ..assembly.surface_layer import SurfaceLayer


def model_of(site: Site, team: Team) -> Model:
    """At the medians of the site's uncertain numbers."""
    return AirModel(site, team) if site.weather else Model(site.nominal(), team)


class AirModel(Model):
    """Its `plumes` follow the uncertain numbers of the `site` that it is made from."""

    def __init__(self, site: Site, team: Team, shared: dict[object, object] | None = None) -> None:
        super().__init__(site.nominal(), team, shared)
        self._uncertain = site

    def _modes(self, levels: Array, speed: Array, mixing: Array) -> tuple[Array, Array]:
        def compute() -> Arrays:
            from ..pde.columns import vertical_modes

            found = self.team.first(lambda: vertical_modes(levels, speed, mixing, self.team.alone()))
            return dict(zip(("rates", "shapes"), found, strict=True))

        found = self.stages.result("Solving the surface layer", (levels, speed, mixing), compute)
        return found["rates"], found["shapes"]

    @cached_property
    def plumes(self) -> "SurfaceLayer":
        from ..assembly.surface_layer import SurfaceLayer

        return SurfaceLayer(self._uncertain, self._modes)

    @cached_property
    def flow_fields(self) -> Arrays:
        """The wind is shown as a rose instead."""
        return {"velocity": np.zeros(self.site.mesh.points.shape)}

    def maps(self, with_fields: bool = False, with_error: bool = True) -> Maps:
        site, (offset, _, view) = self.site, self.plumes.under(Air(), {})
        views = [view(name, None) for name in site.unknown_sources]
        return Maps(
            source_map=np.hstack([np.zeros((len(offset), 0)), *(own.dense() for own in views if own)]),
            sensor=site.sites.names[site.rows.site],
            time=site.rows.time,
            nodes=site.clock.nodes,
            sources=tuple(site.unknown_sources),
            offset=offset,
            window=site.rows.window,
            interior=1.0,
            typical=self.plumes.typical,
            units=self.case.units.text if self.case.units else "",
        )

    def with_variants(self, maps: Maps, errors: Sequence[str]) -> Maps:
        return maps


def with_wind(results: Results, site: Site) -> Results:
    """With the wind of each period, and its direction beside each reading."""
    weather = site.weather
    assert weather is not None
    shares = overlaps(*windows(site), weather.start, weather.end)[: len(results.fit)]
    heading = np.arctan2(shares @ np.sin(weather.heading), shares @ np.cos(weather.heading))
    columns = {"time": weather.end, "speed": weather.own_speed, "direction": _whence(weather.heading)}
    notes = [
        f"The wind table lacks {what}, so that has a prior and the intervals are wider."
        for name, what in (
            ("sd_theta", "the direction's sd (sd_theta)"),
            ("ustar", "the friction velocity (uw or ustar)"),
            ("obukhov", "the stability (wt or obukhov)"),
        )
        if name in weather.unmeasured
    ]
    figures = {f"{cause.replace(' ', '_')}_readings": count for cause, count in site.set_aside.items()}
    return replace(
        results,
        wind=pd.DataFrame(columns | {"calm": weather.calm}),
        fit=results.fit.assign(direction=_whence(heading)),
        notes=[*results.notes, *notes],
        diagnostics=results.diagnostics | figures | {"calm_periods": int(weather.calm.sum())},
    )


def _whence(heading: Array) -> Array:
    return (np.degrees(heading) + 180) % 360
