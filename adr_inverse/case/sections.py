"""The case file's tables for the site and its releases, with their defaults."""

import datetime
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .fields import (
    Box,
    Coefficient,
    Count,
    History,
    Listed,
    Moment,
    NonNegative,
    Number,
    Physical,
    PhysicalNonNegative,
    PhysicalPoint,
    PhysicalPositive,
    Point,
    Positive,
    Section,
    Stamp,
    State,
    Table,
    Word,
    require,
    stated,
)
from .zones import parse_zone

MOST_STEPS = 20_000


class Domain(Section):
    box: Box | None = None
    obstacles: tuple[Box, ...] = ()
    cell_size: Positive | None = None
    degree: Literal[1, 2] = 1
    mesh: Table | None = None
    dimension: Literal[1, 2, 3] | None = None
    crs: str | int | None = None
    regions: dict[str, Box] = Field(default={})
    refine: Annotated[int, Field(ge=0, le=4)] | None = None
    sublayers: Annotated[Count, Field(le=20)] | None = None

    @model_validator(mode="after")
    def _box_or_mesh(self) -> Self:
        extra = stated(self, "box", "obstacles", "cell_size")
        require(
            self.mesh is None or not extra, f"`mesh` replaces {', '.join(extra)}; remove one or the other"
        )
        if self.box is None:
            return self
        for lower, upper in (self.box, *self.obstacles):
            require(
                len(lower) == len(upper) == len(self.box[0]),
                "the corners of `box` and `obstacles` need the same number of coordinates",
            )
            require(
                all(a < b for a, b in zip(lower, upper, strict=True)),
                f"the lower corner {list(lower)} must come first and lie below {list(upper)} on every axis",
            )
        require(len(self.box[0]) > 1 or not self.obstacles, "a 1D domain cannot have `obstacles`")
        return self


_FLOW_KEYS = {
    "still": (),
    "uniform": ("velocity", "lateral"),
    "stokes": ("walls", "inlets", "outlets", "corners", "coarsen", "viscosity", "reynolds"),
    "navier-stokes": ("walls", "inlets", "outlets", "corners", "coarsen", "viscosity", "reynolds"),
    "file": ("path", "field", "sheet", "lateral"),
    "log": ("path", "sheet", "longest_gap", "lateral"),
    "function": ("function", "steady", "lateral"),
    "river": ("discharge", "area", "longest_gap"),
    "darcy": ("conductivity", "heads", "recharge", "wells", "vertical_conductivity"),
    "modflow": ("path", "model", "start"),
    "surface-layer": ("path", "height", "roughness", "stamp", "sheet"),
}
_NEEDED = {"river": 2, "darcy": 2, "surface-layer": 2}  # of a kind's first keys, if not one


class Well(Section):
    position: Point
    rate: Physical
    screen: tuple[Number, Number] | None = None


class Flow(Section):
    kind: Annotated[
        Literal[
            "still",
            "uniform",
            "stokes",
            "navier-stokes",
            "file",
            "log",
            "function",
            "river",
            "darcy",
            "modflow",
            "surface-layer",
        ],
        Word,
    ] = "still"
    velocity: PhysicalPoint | None = None
    reynolds: PhysicalPositive | None = None
    viscosity: PhysicalPositive | None = None
    walls: dict[str, PhysicalPoint] = Field(default={})
    inlets: dict[str, PhysicalPositive] = Field(default={})
    outlets: Annotated[tuple[str, ...], Listed] = ()
    corners: Annotated[Literal["still", "driven"], Word] = "still"
    coarsen: bool = True
    path: Table | None = None
    sheet: str | None = None
    field: str | None = None
    longest_gap: Positive | None = None
    function: Callable[..., Any] | None = None
    steady: bool = False
    lateral: bool | None = None
    discharge: Coefficient[Physical] | None = None
    area: Coefficient[PhysicalPositive] | None = None
    conductivity: Coefficient[PhysicalPositive] | None = None
    vertical_conductivity: Coefficient[PhysicalPositive] | None = None
    heads: dict[str, Physical] = Field(default={})
    recharge: Coefficient[Physical] | None = None
    wells: dict[str, Well] = Field(default={})
    model: str | None = None
    start: Moment | None = None
    height: PhysicalPositive | None = None
    roughness: PhysicalPositive | None = None
    stamp: Stamp = "end"
    scale: Physical = 1.0

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        wanted = _FLOW_KEYS[self.kind]
        extra = stated(
            self, *(key for key in type(self).model_fields if key not in (*wanted, "kind", "scale"))
        )
        require(not extra, f'kind = "{self.kind}" does not use {", ".join(extra)}; set `kind` or remove it')
        if self.viscous:
            require(self.walls or self.inlets, "give `walls` or `inlets` to drive the flow")
            require(self.outlets or not self.inlets, "`inlets` need `outlets`, where the fluid leaves")
            count = len(stated(self, "reynolds", "viscosity"))
            require(
                count == 1 or (count, self.kind) == (0, "stokes"), "give one of `reynolds` and `viscosity`"
            )
        for key in () if self.viscous else wanted[: _NEEDED.get(self.kind, 1)]:
            require(stated(self, key), f'kind = "{self.kind}" needs `{key}`')
        return self

    @property
    def viscous(self) -> bool:
        return self.kind in ("stokes", "navier-stokes")

    @property
    def is_wind(self) -> bool:
        return self.kind == "surface-layer"

    @property
    def is_flux(self) -> bool:
        """Whether it gives volumes of water, and not a velocity."""
        return self.kind in ("river", "darcy", "modflow")


class Storage(Section):
    ratio: Coefficient[PhysicalPositive]
    exchange: Coefficient[PhysicalNonNegative]
    decay: Coefficient[PhysicalNonNegative] = 0.0


class Transport(Section):
    diffusivity: Coefficient[PhysicalNonNegative] = 0.0
    longitudinal_dispersivity: Coefficient[PhysicalNonNegative] = 0.0
    transverse_dispersivity: Coefficient[PhysicalNonNegative] = 0.0
    vertical_dispersivity: Coefficient[PhysicalNonNegative] | None = None
    decay: Coefficient[PhysicalNonNegative] = 0.0
    retardation: Coefficient[PhysicalPositive] = 1.0
    porosity: Coefficient[PhysicalPositive] = 1.0
    thickness: Coefficient[PhysicalPositive] = 1.0
    area: Coefficient[PhysicalPositive] = 1.0
    storage: Storage | None = None

    @model_validator(mode="after")
    def _spreads(self) -> Self:
        require(
            self.diffusivity or self.longitudinal_dispersivity,
            "give a positive `diffusivity` or dispersivity",
        )
        shares = self.porosity.values() if isinstance(self.porosity, dict) else [self.porosity]
        require(
            all(share <= 1 for share in shares if isinstance(share, float)),
            "`porosity` is a share, as in 0.25",
        )
        return self


class Boundary(Section):
    value: Physical | None = None
    inflow: Coefficient[Physical] | None = None
    outflow: bool = False

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        require(
            len(stated(self, "value", "inflow", "outflow")) == 1,
            "give one of `value`, `inflow` and `outflow`",
        )
        return self


class Time(Section):
    start: Moment = 0.0
    end: Moment
    steps: Annotated[Count, Field(le=MOST_STEPS)] = 100
    scheme: Annotated[Literal["exponential", "galerkin", "crank-nicolson", "implicit-euler"], Word] = (
        "exponential"
    )
    zone: str | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        dated = [isinstance(moment, datetime.datetime) for moment in (self.start, self.end)]
        require(dated[0] == dated[1], "`start` and `end` must both be numbers or both be date-times")
        if self.zone is not None:
            require(dated[0], "`zone` needs date-times for `start` and `end`")
            require(
                parse_zone(self.zone),
                '`zone` is a region such as "Europe/Berlin", or an offset such as "UTC-05:00"',
            )
        if dated[0]:
            require(
                bool(self.start.tzinfo) == bool(self.end.tzinfo),
                "give a UTC offset for both ends, or neither",
            )
        require(self.end > self.start, "`end` must come after `start`")
        return self


class SourcePrior(Section):
    mean: Number | None = None
    sd: Positive | None = None
    length: Positive | None = None


def _periods(value: Any) -> Any:
    """One period may stand for a list of them."""
    single = isinstance(value, list | tuple) and len(value) == 2 and not isinstance(value[0], list | tuple)
    return [value] if single else value


Periods = Annotated[tuple[tuple[Moment, Moment], ...], BeforeValidator(_periods), Field(min_length=1)]


class Source(Section):
    centre: PhysicalPoint | None = None
    width: PhysicalNonNegative = 0.0
    region: str | None = None
    boundary: str | None = None
    inlet: Annotated[Literal["value", "inflow"], Word] = "value"
    footprint: Callable[..., Any] | None = None
    strength: Physical = 1.0
    prior: SourcePrior = SourcePrior()
    nonnegative: bool | None = None
    constant: bool = False
    on: Periods | None = None
    truth: History | None = None
    known: History | None = None
    sheet: str | None = None
    limit: Number | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        shapes = stated(self, "centre", "region", "boundary", "footprint")
        require(len(shapes) <= 1, f"give only one of {', '.join(shapes)}")
        require(self.centre or not self.width, "`width` needs `centre`")
        require(self.boundary or self.inlet == "value", "`inlet` needs `boundary`")
        require(self.strength != 0, "`strength` cannot be zero")
        inferred = stated(self, "constant", "on")
        require(self.known is None or not inferred, f"a `known` source cannot have {', '.join(inferred)}")
        require(not (self.constant and self.prior.length), "a `constant` source's `prior` has no `length`")
        return self

    @property
    def gaussian(self) -> bool:
        """Whether the history is a Matérn process, and not a sum of events."""
        return bool(stated(self.prior, "mean", "sd", "length")) or self.nonnegative is False

    @property
    def placed(self) -> bool:
        return bool(stated(self, "centre", "region", "boundary", "footprint"))


class Search(Section):
    box: Box
    height: Number | None = None
    width: NonNegative = 0.0
    constant: bool = False
    on: Periods | None = None
    most: Annotated[Count, Field(le=30)] = 8

    @model_validator(mode="after")
    def _is_a_box(self) -> Self:
        lower, upper = self.box
        require(len(lower) == len(upper), "the corners of `box` need the same number of coordinates")
        require(lower != upper, "`box` is a single point; name a source there instead")
        require(
            self.height is None or len(lower) == 2,
            "`height` goes with a `box` of two coordinates; remove one",
        )
        return self

    @property
    def corners(self) -> tuple[tuple[float, ...], ...]:
        """The lower and the upper one, with the `height`."""
        height = () if self.height is None else (self.height,)
        return tuple((*map(end, *self.box), *height) for end in (min, max))

    @property
    def source(self) -> Source:
        """What each source that is found is like."""
        return Source(centre=self.corners[0], width=self.width, constant=self.constant, on=self.on)


class InitialPrior(Section):
    mean: Number | None = None
    sd: Positive | None = None
    length: Positive | None = None
    gamma: Positive | None = None
    delta: Positive | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        elliptic = stated(self, "gamma", "delta")
        require(
            not elliptic or (len(elliptic) == 2 and not stated(self, "sd", "length")),
            "give `sd` and `length`, or both `gamma` and `delta`",
        )
        return self


class Initial(Section):
    prior: InitialPrior = InitialPrior()
    truth: State | None = None
    known: State | None = None
    sheet: str | None = None
    infer: bool = False

    @model_validator(mode="after")
    def _known_or_not(self) -> Self:
        unknown = stated(self, "prior", "infer")
        require(
            self.known is None or not unknown, f"a `known` state cannot have {', '.join(unknown)}; remove one"
        )
        require(not _is_sample(self.known), '`known` cannot be "sample"')
        if self.sampled:
            complete = self.prior.mean is not None and (self.prior.sd or self.prior.gamma)
            require(
                complete, 'truth = "sample" needs a `prior` with `mean` and `sd` (or `gamma` and `delta`)'
            )
        return self

    @property
    def sampled(self) -> bool:
        return _is_sample(self.truth)


def _is_sample(state: Any) -> bool:
    return isinstance(state, str) and state.lower() == "sample"
