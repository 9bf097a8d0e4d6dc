"""The tables of a case file, with every default. docs/case-file.md explains each key."""

import datetime
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from .fields import (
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
    State,
    Table,
    Tables,
    Word,
    unquoted,
)
from .zones import parse_zone

MOST_STEPS = 20_000
_PETSC_PREFIXES = ("transport_", "flow_", "prior_", "spacetime_")
Box = tuple[Point, Point]
Method = Annotated[Literal["marginal", "approximate", "best", "enhanced", "joint", "projected"], Word]


def _require(condition: Any, remedy: str) -> None:
    if not condition:
        raise ValueError(remedy)


def _stated(section: Section, *keys: str) -> list[str]:
    """Those of `keys` that differ from their defaults."""
    defaults = {key: type(section).model_fields[key].get_default() for key in keys}
    values = {key: getattr(section, key) for key in keys}
    return [
        key
        for key in keys
        if (values[key] is not None if defaults[key] is None else values[key] != defaults[key])
    ]


class Domain(Section):
    box: Box | None = None
    obstacles: tuple[Box, ...] = ()
    cell_size: Positive | None = None
    degree: Literal[1, 2] = 1
    mesh: Table | None = None
    dimension: Literal[1, 2, 3] | None = None
    crs: str | int | None = None

    @model_validator(mode="after")
    def _box_or_mesh(self) -> Self:
        if self.mesh is not None:
            extra = _stated(self, "box", "obstacles", "cell_size")
            _require(not extra, f"`mesh` replaces {', '.join(extra)}; remove one or the other")
            return self
        _require(self.box and self.cell_size, "give `box` and `cell_size`, or `mesh`")
        assert self.box
        for lower, upper in (self.box, *self.obstacles):
            _require(
                len(lower) == len(upper) == len(self.box[0]),
                "the corners of `box` and `obstacles` need the same number of coordinates",
            )
            _require(
                all(a < b for a, b in zip(lower, upper, strict=True)),
                f"the lower corner {list(lower)} must come first and lie below {list(upper)} on every axis",
            )
        _require(len(self.box[0]) > 1 or not self.obstacles, "a 1D domain cannot have `obstacles`")
        return self


_FLOW_KEYS = {
    "still": (),
    "uniform": ("velocity",),
    "stokes": ("walls", "inlets", "outlets", "corners", "viscosity", "reynolds"),
    "navier-stokes": ("walls", "inlets", "outlets", "corners", "viscosity", "reynolds"),
    "file": ("path", "field", "sheet"),
    "log": ("path", "sheet", "longest_gap"),
    "function": ("function", "steady"),
}


class Flow(Section):
    kind: Annotated[
        Literal["still", "uniform", "stokes", "navier-stokes", "file", "log", "function"], Word
    ] = "still"
    velocity: PhysicalPoint | None = None
    reynolds: PhysicalPositive | None = None
    viscosity: PhysicalPositive | None = None
    walls: dict[str, PhysicalPoint] = Field(default={})
    inlets: dict[str, PhysicalPositive] = Field(default={})
    outlets: Annotated[tuple[str, ...], Listed] = ()
    corners: Annotated[Literal["still", "driven"], Word] = "still"
    path: Table | None = None
    sheet: str | None = None
    field: str | None = None
    longest_gap: Positive | None = None
    function: Callable[..., Any] | None = None
    steady: bool = False
    scale: Physical = 1.0

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        wanted = _FLOW_KEYS[self.kind]
        extra = _stated(
            self, *(key for key in type(self).model_fields if key not in (*wanted, "kind", "scale"))
        )
        _require(not extra, f'kind = "{self.kind}" does not use {", ".join(extra)}; set `kind` or remove it')
        if self.solved:
            _require(self.walls or self.inlets, "give `walls` or `inlets` to drive the flow")
            _require(self.outlets or not self.inlets, "`inlets` need `outlets`, where the fluid leaves")
            count = len(_stated(self, "reynolds", "viscosity"))
            _require(
                count == 1 or (count, self.kind) == (0, "stokes"), "give one of `reynolds` and `viscosity`"
            )
        elif wanted:
            _require(_stated(self, wanted[0]), f'kind = "{self.kind}" needs `{wanted[0]}`')
        return self

    @property
    def solved(self) -> bool:
        return self.kind in ("stokes", "navier-stokes")

    @property
    def changes(self) -> bool:
        return self.kind == "log" or (self.kind == "function" and not self.steady)


class Transport(Section):
    diffusivity: PhysicalNonNegative = 0.0
    longitudinal_dispersivity: PhysicalNonNegative = 0.0
    transverse_dispersivity: PhysicalNonNegative = 0.0
    decay: PhysicalNonNegative = 0.0
    retardation: PhysicalPositive = 1.0
    porosity: PhysicalPositive = 1.0
    thickness: PhysicalPositive = 1.0
    area: PhysicalPositive = 1.0

    @model_validator(mode="after")
    def _spreads(self) -> Self:
        _require(
            self.diffusivity or self.longitudinal_dispersivity,
            "give a positive `diffusivity` or dispersivity",
        )
        _require(
            not isinstance(self.porosity, float) or self.porosity <= 1, "`porosity` is a share, as in 0.25"
        )
        return self


class Boundary(Section):
    value: Physical | None = None
    inflow: Physical | None = None
    outflow: bool = False

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        _require(
            len(_stated(self, "value", "inflow", "outflow")) == 1,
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
        _require(dated[0] == dated[1], "`start` and `end` must both be numbers or both be date-times")
        if self.zone is not None:
            _require(dated[0], "`zone` needs date-times for `start` and `end`")
            _require(
                parse_zone(self.zone),
                '`zone` is a region such as "Europe/Berlin", or an offset such as "UTC-05:00"',
            )
        if dated[0]:
            _require(
                bool(self.start.tzinfo) == bool(self.end.tzinfo),
                "give a UTC offset for both ends, or neither",
            )
        _require(self.end > self.start, "`end` must come after `start`")
        return self


class SourcePrior(Section):
    mean: Number | None = None
    sd: Positive | None = None
    length: Positive | None = None


def _periods(value: Any) -> Any:
    """One period may stand for a list of them."""
    single = isinstance(value, list | tuple) and len(value) == 2 and not isinstance(value[0], list | tuple)
    return [value] if single else value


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
    on: (
        Annotated[tuple[tuple[Moment, Moment], ...], BeforeValidator(_periods), Field(min_length=1)] | None
    ) = None
    truth: History | None = None
    known: History | None = None
    sheet: str | None = None
    limit: Number | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        shapes = _stated(self, "centre", "region", "boundary", "footprint")
        _require(len(shapes) <= 1, f"give only one of {', '.join(shapes)}")
        _require(self.centre or not self.width, "`width` needs `centre`")
        _require(self.boundary or self.inlet == "value", "`inlet` needs `boundary`")
        _require(self.strength != 0, "`strength` cannot be zero")
        inferred = _stated(self, "constant", "on")
        _require(self.known is None or not inferred, f"a `known` source cannot have {', '.join(inferred)}")
        _require(not (self.constant and self.prior.length), "a `constant` source's `prior` has no `length`")
        return self

    @property
    def gaussian(self) -> bool:
        """Whether the history is a Matérn process, and not a sum of events."""
        return bool(_stated(self.prior, "mean", "sd", "length")) or self.nonnegative is False

    @property
    def placed(self) -> bool:
        return bool(_stated(self, "centre", "region", "boundary", "footprint"))


class InitialPrior(Section):
    mean: Number | None = None
    sd: Positive | None = None
    length: Positive | None = None
    gamma: Positive | None = None
    delta: Positive | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        elliptic = _stated(self, "gamma", "delta")
        _require(
            not elliptic or (len(elliptic) == 2 and not _stated(self, "sd", "length")),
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
        unknown = _stated(self, "prior", "infer")
        _require(
            self.known is None or not unknown, f"a `known` state cannot have {', '.join(unknown)}; remove one"
        )
        _require(not _is_sample(self.known), '`known` cannot be "sample"')
        if self.sampled:
            complete = self.prior.mean is not None and (self.prior.sd or self.prior.gamma)
            _require(
                complete, 'truth = "sample" needs a `prior` with `mean` and `sd` (or `gamma` and `delta`)'
            )
        return self

    @property
    def sampled(self) -> bool:
        return _is_sample(self.truth)


def _is_sample(state: Any) -> bool:
    return isinstance(state, str) and state.lower() == "sample"


class TimeRange(Section):
    start: Moment
    stop: Moment
    step: Positive


Times = Annotated[
    Annotated[TimeRange, Tag("=range")]
    | Annotated[tuple[Moment, ...], Listed, Field(min_length=1), Tag("=list")],
    Discriminator(lambda value: "=range" if isinstance(value, dict | TimeRange) else "=list"),
]


def _forward(window: Any) -> Any:
    negative = isinstance(window, int | float) and window < 0
    _require(
        not negative, 'is a length; for means that are stamped at their start, add sensors.stamp = "start"'
    )
    return window


class Sensors(Section):
    path: Table | None = None
    sheet: str | None = None
    times: Times | None = None
    window: Annotated[NonNegative, BeforeValidator(_forward)] = 0.0
    stamp: Annotated[Literal["start", "middle", "end"], Word] = "end"
    operator: Annotated[Literal["point", "pde", "stencil"], Word] = "point"
    spacing: Positive | None = None
    lag: Positive | None = None

    @property
    def after_stamp(self) -> float:
        """The share of a window that follows its time."""
        return {"start": 1.0, "middle": 0.5, "end": 0.0}[self.stamp]


def _code(value: Any) -> float | str:
    _require(type(value) in (int, float, str), "expected numbers or words")
    return unquoted(str(value))


Label = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]


class Readings(Section):
    path: Tables | None = None
    sheet: str | None = None
    column: Annotated[str, Tag("=one")] | Annotated[dict[str, str], Tag("=each")] | None = None
    where: dict[str, Annotated[tuple[Label, ...], Listed, Field(min_length=1)]] = Field(default={})
    flags: dict[str, Annotated[Literal["keep", "below", "drop"], Word]] = Field(default={})
    missing: Annotated[tuple[Annotated[Any, BeforeValidator(_code)], ...], Listed] | None = None
    noise_sd: Positive | None = None
    relative_noise: Positive | None = None
    background: Annotated[Any, Word, BeforeValidator(unquoted)] = None
    offsets: bool = False
    accuracy: Annotated[NonNegative, Field(le=1)] | None = None
    detection_limit: Positive | None = None
    date_format: str | None = None
    ignore: Annotated[tuple[str, ...], Listed] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _require(
            not (self.noise_sd and self.relative_noise), "give only one of `noise_sd` and `relative_noise`"
        )
        number = type(self.background) in (int, float) and abs(self.background) < float("inf")
        _require(number or self.background in (None, "estimate"), '`background` is a number or "estimate"')
        return self


class Inference(Section):
    methods: Annotated[tuple[Method, ...], Listed, Field(min_length=1)] = ("marginal",)
    seed: Annotated[int, Field(ge=0)] = 0
    discrepancy: bool | None = None
    samples: Annotated[Count, Field(ge=100, le=100_000)] = 400
    directions: Annotated[int, Field(ge=0)] | None = None


class Predictions(Section):
    path: Table
    sheet: str | None = None
    times: Times


class Design(Section):
    candidates: Table | None = None
    sheet: str | None = None
    grid: Positive | None = None
    forbidden: tuple[Box, ...] = ()
    count: Count | None = None
    budget: Positive | None = None
    criterion: Annotated[Literal["a", "d", "total", "divergence"], Word] = "a"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _require(len(_stated(self, "candidates", "grid")) == 1, "give one of `candidates` and `grid`")
        _require(self.count or self.budget, "give `count` or `budget`")
        return self


class ModelError(Section):
    reference: dict[str, dict[str, Any]]
    samples: Annotated[Count, Field(ge=2, le=1000)] = 16


class SavedMaps(Section):
    path: Table


class Solver(Section):
    method: Annotated[Literal["auto", "full"], Word] = "auto"
    tolerance: Annotated[Positive, Field(ge=1e-12, le=1e-2)] = 1e-7
    linear: Annotated[Literal["auto", "direct", "iterative"], Word] = "auto"
    petsc: dict[str, str | int | float | bool] = Field(default={})
    cache: bool = True

    @model_validator(mode="after")
    def _options_have_a_solver(self) -> Self:
        for option in self.petsc:
            _require(
                option.startswith(_PETSC_PREFIXES),
                f"the `petsc` option '{option}' must begin with one of {', '.join(_PETSC_PREFIXES)}",
            )
        return self
