"""The case file's tables for what is measured and what is asked, with their defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from .fields import (
    Box,
    Count,
    Listed,
    Moment,
    NonNegative,
    Positive,
    Section,
    Stamp,
    Table,
    Tables,
    Word,
    require,
    stated,
    unquoted,
)

_PETSC_PREFIXES = ("transport_", "flow_", "prior_", "spacetime_")
Method = Annotated[Literal["marginal", "approximate", "best", "enhanced", "joint", "projected"], Word]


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
    require(
        not negative, 'is a length; for means that are stamped at their start, add sensors.stamp = "start"'
    )
    return window


class Sensors(Section):
    path: Table | None = None
    sheet: str | None = None
    times: Times | None = None
    window: Annotated[NonNegative, BeforeValidator(_forward)] = 0.0
    stamp: Stamp = "end"
    operator: Annotated[Literal["point", "pde", "stencil"], Word] = "point"
    spacing: Positive | None = None
    lag: Positive | None = None

    @property
    def after_stamp(self) -> float:
        """The share of a window that follows its time."""
        return {"start": 1.0, "middle": 0.5, "end": 0.0}[self.stamp]


def _code(value: Any) -> float | str:
    require(type(value) in (int, float, str), "expected numbers or words")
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
        require(
            not (self.noise_sd and self.relative_noise), "give only one of `noise_sd` and `relative_noise`"
        )
        number = type(self.background) in (int, float) and abs(self.background) < float("inf")
        require(number or self.background in (None, "estimate"), '`background` is a number or "estimate"')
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
    criterion: Annotated[Literal["a", "d", "total", "divergence", "detection"], Word] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        require(len(stated(self, "candidates", "grid")) == 1, "give one of `candidates` and `grid`")
        require(self.count or self.budget, "give `count` or `budget`")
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
            require(
                option.startswith(_PETSC_PREFIXES),
                f"the `petsc` option '{option}' must begin with one of {', '.join(_PETSC_PREFIXES)}",
            )
        return self
