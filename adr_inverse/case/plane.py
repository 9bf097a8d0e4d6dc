"""Longitude and latitude as places in the plane of a site."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from .fields import Bump, Uncertain
from .schema import Case
from .units import factor

WIDEST = 1.0  # degrees, over which a flat map is true to 1% at middle latitudes
MOST_STRETCH = 0.02


@dataclass(frozen=True)
class Plane:
    """The system `crs`, with `per_metre` of the case's lengths in a metre.

    If it is in degrees, the site is laid flat: east and north of the box's `corner`, with the lengths of a
    degree at its middle as the `scale`. North then stays along y, and boxes stay boxes.
    """

    crs: Any
    per_metre: float | None
    corner: Array | None = None
    scale: Array | None = None

    @classmethod
    def of(cls, case: Case) -> "Plane | None":
        if case.domain is None or case.domain.crs is None:
            return None
        import pyproj

        try:
            crs = pyproj.CRS(case.domain.crs)
        except pyproj.exceptions.CRSError:
            raise case.refuse("domain.crs", 'is not known. Give a code such as "EPSG:4326".') from None
        per_metre = factor("m", case.units.length) if case.units else None
        corners = case.domain.box or (case.search.corners if case.search and case.flow.is_wind else None)
        if crs.is_projected and corners and len(corners[0]) > 1:
            projection = pyproj.Proj(crs)
            place = projection(*np.mean(corners, axis=0)[:2] / cls(crs, per_metre)._per_unit, inverse=True)
            if abs((stretch := projection.get_factors(*place).parallel_scale) - 1) > MOST_STRETCH:
                problem = f"its lengths at the box are {stretch:.3g} times the true ones."
                raise case.refuse("domain.crs", f"{problem} Use a local system such as UTM.")
        if crs.is_projected:
            return cls(crs, per_metre)
        box = np.array(corners or [[0], [0]])[:, :2]
        if (
            not crs.is_geographic
            or box.shape[1] < 2
            or np.abs(box[:, 1]).max() > 85
            or np.ptp(box, axis=0).max() > WIDEST
        ):
            raise case.refuse(
                "domain.crs",
                f"in degrees it needs a `box` of [longitude, latitude], {WIDEST:g}° wide at most. For a "
                "mesh or a larger site, use a projected system such as UTM.",
            )
        (west, south), (east, north), (across, middle) = *box, box.mean(0)
        geod: Any = crs.get_geod()
        metres = np.array(
            [geod.inv(west, middle, east, middle)[2], geod.inv(across, south, across, north)[2]]
        )
        return cls(crs, per_metre, box[0], metres * (per_metre or 1.0) / np.ptp(box, axis=0))

    @property
    def geographic(self) -> bool:
        return self.corner is not None

    def from_degrees(self, points: Array) -> Array:
        """(points, 2) in the plane, from longitudes and latitudes."""
        if self.geographic:
            return ((points - self.corner + 180) % 360 - 180) * self.scale
        import pyproj

        project = pyproj.Transformer.from_crs("EPSG:4326", self.crs, always_xy=True).transform
        return np.column_stack(project(points[:, 0], points[:, 1])) * self._per_unit

    @property
    def _per_unit(self) -> float:
        """The case's lengths in one of the projected system's."""
        return self.per_metre * self.crs.axis_info[0].unit_conversion_factor if self.per_metre else 1.0

    def degrees(self, values: Any, axis: int) -> Any:
        """Of x (0) or y (1) on a site that was laid flat."""
        assert self.corner is not None and self.scale is not None
        return self.corner[axis] + values / self.scale[axis]

    def flat(self, case: Case) -> Case:
        """The case with each of its positions in the plane."""
        if self.corner is None or self.scale is None:
            return case
        corner, scale = self.corner, self.scale

        def moved(value: Any, axis: int = 0) -> Any:
            if isinstance(value, tuple):
                return [moved(item, at) for at, item in enumerate(value)]
            if isinstance(value, Uncertain):
                if value.mean is None:
                    raise case.refuse(
                        "sources", "the prior of a longitude or latitude is { mean, sd }. Change it."
                    )
                return {"mean": moved(value.mean, axis), "sd": value.sd, "truth": moved(value.truth, axis)}
            return value if value is None or axis > 1 else float((value - corner[axis]) * scale[axis])

        assert case.domain is not None
        places: dict[str, Any] = {"domain.box": case.domain.box, "domain.obstacles": case.domain.obstacles}
        places |= {f"sources.{name}.centre": source.centre for name, source in case.sources.items()}
        places |= {
            f"initial.{key}.centre": state.centre for key, state in case.initial if isinstance(state, Bump)
        }
        places |= {f"domain.regions.{name}": box for name, box in case.domain.regions.items()}
        places |= {f"flow.wells.{name}.position": well.position for name, well in case.flow.wells.items()}
        places |= {"design.forbidden": case.design and case.design.forbidden}
        places |= {"search.box": case.search and case.search.box}
        return case.replace(
            {key: moved(value) for key, value in places.items() if value} | {"domain.crs": None}
        )
