"""The kinds of value that a case's keys take."""

import contextlib
import datetime
import math
import os
import re
import sys
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    model_validator,
)


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _as_list(value: Any) -> Any:
    if isinstance(value, range) or (hasattr(value, "__array__") and np.ndim(value)):
        value = list(value)
    return value if isinstance(value, list | tuple) else [value]


def _as_word(value: Any) -> Any:
    return re.sub(r"[\s_–]+", "-", value.strip().lower()) if isinstance(value, str) else value


Listed = BeforeValidator(_as_list)
Word = BeforeValidator(_as_word)
Number = Annotated[float, BeforeValidator(_no_boolean), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=1)]
Point = Annotated[tuple[Number, ...], Listed, Field(min_length=1, max_length=3)]
Box = tuple[Point, Point]
Stamp = Annotated[Literal["start", "middle", "end"], Word]


class Section(BaseModel):
    """A table of the case file. Keys may be typed in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        plain = {str(key).strip().lower().replace("-", "_"): value for key, value in given.items()}
        if len(plain) < len(given):
            raise ValueError("a key appears twice, in different spellings; keep one")
        return {"centre" if key == "center" else key: value for key, value in plain.items()}


class Uncertain(Section):
    """The prior of a physical number: normal (`mean`, `sd`) or log-normal (`median`, `factor`)."""

    mean: Number | None = None
    sd: Positive | None = None
    median: Positive | None = None
    factor: Annotated[Number, Field(gt=1)] | None = None
    truth: Number | None = None
    positive: bool = False

    @model_validator(mode="after")
    def _one_family(self) -> "Uncertain":
        given = [value is not None for value in (self.mean, self.sd, self.median, self.factor)]
        if given not in ([True, True, False, False], [False, False, True, True]):
            raise ValueError("a prior is { mean, sd } or { median, factor }")
        return self

    def at(self, score: float) -> float:
        """The value at the prior's quantile of a standard normal `score`."""
        from scipy.special import ndtr, ndtri

        if self.median is not None and self.factor is not None:
            return self.median * self.factor**score
        assert self.mean is not None and self.sd is not None
        if self.positive:
            score = -float(ndtri(ndtr(-max(score, -7.0)) * ndtr(self.mean / self.sd)))
        return self.mean + self.sd * score

    def score(self, value: float) -> float:
        """The inverse of `at`, for a number that may take any sign."""
        if self.median is not None and self.factor is not None:
            return math.log(value / self.median, self.factor) if value > 0 else -math.inf
        assert self.mean is not None and self.sd is not None
        return (value - self.mean) / self.sd


def _cut_at_zero(prior: Uncertain) -> Uncertain:
    if prior.mean is not None and prior.mean < 0:
        raise ValueError("this number cannot be negative, so neither can its prior's mean")
    return prior.model_copy(update={"positive": True})


_number_or_prior = Discriminator(lambda value: "=prior" if isinstance(value, dict | Uncertain) else "=number")
_PositivePrior = Annotated[Uncertain, AfterValidator(_cut_at_zero), Tag("=prior")]
Physical = Annotated[
    Annotated[Number, Tag("=number")] | Annotated[Uncertain, Tag("=prior")], _number_or_prior
]
PhysicalPositive = Annotated[Annotated[Positive, Tag("=number")] | _PositivePrior, _number_or_prior]
PhysicalNonNegative = Annotated[Annotated[NonNegative, Tag("=number")] | _PositivePrior, _number_or_prior]
PhysicalPoint = Annotated[tuple[Physical, ...], Listed, Field(min_length=1, max_length=3)]


def _as_moment(value: Any) -> float | datetime.datetime:
    value = unquoted(value)
    if isinstance(value, str | np.datetime64):
        with contextlib.suppress(ValueError):
            value = datetime.datetime.fromisoformat(str(value).strip().replace("/", "-"))
    if isinstance(value, datetime.datetime):
        # With a fixed offset, differences are elapsed time even across a change of the clocks.
        offset = value.utcoffset()
        return value if offset is None else value.replace(tzinfo=datetime.timezone(offset))
    if isinstance(value, datetime.date):
        return datetime.datetime.combine(value, datetime.time())
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
        raise ValueError("expected a finite number, or a date-time such as 2024-05-17T08:30:00")
    return float(value)


def _as_table(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike | dict | np.ndarray) and not hasattr(value, "columns"):
        raise ValueError(
            "expected a file name in quotes (from Python: also a data frame or a dict of columns)"
        )
    return value


def unquoted(value: Any) -> Any:
    """A number that was typed in quotes, or is NumPy's, as a float. Anything else is returned as it is."""
    if isinstance(value, str | np.number):
        with contextlib.suppress(ValueError):
            return float(value)
    return value


def _as_history(value: Any) -> Any:
    value = unquoted(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not abs(value) <= sys.float_info.max:
            raise ValueError("expected a finite number")
        return float(value)
    if isinstance(value, list | tuple):
        try:
            return np.asarray(value, dtype=float)
        except (TypeError, ValueError, OverflowError):
            raise ValueError("expected a list of numbers") from None
    return value if callable(value) else _as_table(value)


Moment = Annotated[Any, PlainValidator(_as_moment)]
Table = Annotated[Any, PlainValidator(_as_table)]
Tables = Annotated[
    Any,
    PlainValidator(
        lambda value: (
            tuple(map(_as_table, value)) if isinstance(value, list | tuple) and value else _as_table(value)
        )
    ),
]
History = Annotated[Any, PlainValidator(_as_history)]


class Bump(Section):
    """base + height · exp(−|x − centre|² / (2 width²))"""

    centre: Point
    width: Positive
    height: Number
    base: Number = 0.0


def _state_kind(value: Any) -> str:
    is_bump = isinstance(value, Bump) or (isinstance(value, dict) and "x" not in value)
    return "=bump" if is_bump else "=other"


State = Annotated[
    Annotated[Bump, Tag("=bump")] | Annotated[History, Tag("=other")], Discriminator(_state_kind)
]


class Mapped(Section):
    """A coefficient that varies: `scale` times a table, a mesh file's `field`, a function or an array."""

    path: History
    field: str | None = None
    sheet: str | None = None
    scale: PhysicalPositive = 1.0


def _coefficient_kind(value: Any) -> str:
    if not isinstance(value, dict):
        plain = isinstance(unquoted(value), int | float | Uncertain | None)
        return "=plain" if plain else "=mapped"
    keys = {str(key).strip().lower() for key in value}
    if keys & {"mean", "sd", "median", "factor"}:
        return "=plain"
    return "=mapped" if "path" in keys or any(map(np.ndim, value.values())) else "=regions"


def _with_path(value: Any) -> Any:
    keyed = isinstance(value, dict) and "path" in {str(key).strip().lower() for key in value}
    return value if keyed or isinstance(value, Mapped) else {"path": value}


type Coefficient[Kind] = Annotated[
    Annotated[Kind, Tag("=plain")]
    | Annotated[dict[str, Kind], Field(min_length=1), Tag("=regions")]
    | Annotated[Mapped, BeforeValidator(_with_path), Tag("=mapped")],
    Discriminator(_coefficient_kind),
]
"""A number or its prior, one of those for each region, or a `Mapped`."""


def require(condition: Any, remedy: str) -> None:
    if not condition:
        raise ValueError(remedy)


def stated(section: Section, *keys: str) -> list[str]:
    """Those of `keys` that differ from their defaults."""
    defaults = {key: type(section).model_fields[key].get_default() for key in keys}
    values = {key: getattr(section, key) for key in keys}
    return [
        key
        for key in keys
        if (values[key] is not None if defaults[key] is None else values[key] != defaults[key])
    ]
