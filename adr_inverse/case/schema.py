"""The case: every input of one job, as a frozen value."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from ..errors import InputError, require_file
from . import job_sections, sections
from .fields import Section, Uncertain, require, stated
from .messages import explain
from .sheets import read_text
from .units import Units, factor

LARGEST_CASE_FILE = 1 << 20


class Case(Section):
    """One job. Build it with `Case.load(path)`, or from the case file's tables as keyword arguments."""

    units: Units | None = None
    domain: sections.Domain | None = None
    flow: sections.Flow = sections.Flow()
    transport: sections.Transport | None = None
    boundaries: dict[str, sections.Boundary] = Field(default={})
    time: sections.Time | None = None
    sources: dict[str, sections.Source] = Field(default={})
    search: sections.Search | None = None
    initial: sections.Initial = sections.Initial()
    sensors: job_sections.Sensors = job_sections.Sensors()
    readings: job_sections.Readings = job_sections.Readings()
    inference: job_sections.Inference = job_sections.Inference()
    predictions: job_sections.Predictions | None = None
    design: job_sections.Design | None = None
    model_error: job_sections.ModelError | None = None
    maps: job_sections.SavedMaps | None = None
    solver: job_sections.Solver = job_sections.Solver()
    file: Path | None = None

    def __init__(self, /, **tables: Any) -> None:
        try:
            super().__init__(**tables)
        except ValidationError as error:
            raise InputError(f"{tables.get('file') or 'case'}: {explain(error, Case)}") from None

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        if self.domain and self.flow.kind == "modflow":
            given = stated(self.domain, "cell_size", "obstacles", "mesh", "dimension")
            require(not given, f"domain: a MODFLOW model's grid is the domain; remove {', '.join(given)}")
            box = self.domain.box
            require(not box or len(box[0]) == 2, "domain.box: takes x and y alone with a MODFLOW model")
        elif self.domain and self.flow.is_wind:
            given = stated(self.domain, *(set(sections.Domain.model_fields) - {"box", "crs"}))
            require(not given, f"domain: open ground needs no mesh; remove {', '.join(sorted(given))}")
        elif self.domain:
            whole = self.domain.mesh is not None or (self.domain.box and self.domain.cell_size)
            require(whole, "domain: give `box` and `cell_size`, or `mesh`")
            given = stated(self.domain, "refine", "sublayers")
            require(not given, f"domain: only a MODFLOW model's grid takes {', '.join(given)}; remove it")
        rates = any(source.placed and not source.boundary for source in self.sources.values())
        if self.units and (rates or self.search) and self.units.load_factor is None:
            raise ValueError(
                f"units.concentration ({self.units.labels['concentration']}) is not units.mass "
                f"({self.units.mass}) per volume, so a source's rate has no meaning. For a gas in ppm give "
                "units.molar_mass; in water, write mg/L"
            )
        return self

    @classmethod
    def load(cls, path: "str | os.PathLike[str] | Case") -> "Case":
        """Read a TOML case file, or the `case.toml` of a folder. A case is returned as it is."""
        if isinstance(path, Case):
            return path
        file = Path(path) / "case.toml" if os.path.isdir(path) else Path(path)
        require_file(file, LARGEST_CASE_FILE, "the case file's name", "Put tables in their own files.")
        try:
            text = read_text(file)
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}. Check the case file's name.") from None
        try:
            tables = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{file}: not valid TOML: {error}. Put text in straight quotes, and write decimals with a "
                "point and paths with forward slashes."
            ) from None
        return cls(**{**tables, "file": file})

    def replace(self, changes: Mapping[str, Any]) -> "Case":
        """A copy with dotted keys set, as in `{"flow.velocity[0]": 0.3}`. None removes a key."""
        tables = _unpack(self)
        for key, value in changes.items():
            *parents, last = self._split(key)
            holder = tables
            for part in parents:
                holder = holder[int(part)] if isinstance(holder, list) else holder.setdefault(part, {})
            if isinstance(holder, list):
                holder[int(last)] = value
            elif value is None:
                holder.pop(last, None)
            else:
                holder[last] = value
        return Case(**tables)

    def _split(self, key: str) -> list[str]:
        # A source's own name may hold dots.
        names = [name for name in self.sources if key.startswith(f"sources.{name}.")]
        head = ["sources", max(names, key=len)] if names else []
        return head + re.findall(r"[^.\[\]]+", key.removeprefix(".".join(head)))

    def uncertain(self) -> dict[str, Uncertain]:
        """The physical numbers that are given as priors, by dotted key."""
        return dict(_priors(self, ""))

    def uncertain_places(self) -> dict[str, tuple[str, int]]:
        """The source and the axis of each key in `uncertain` that is a coordinate."""
        found = (re.fullmatch(r"sources\.(.*)\.centre\[(\d)\]", key) for key in self.uncertain())
        return {each[0]: (each[1], int(each[2])) for each in found if each}

    def nominal(self) -> "Case":
        """The case with each uncertain number at its prior's median."""
        return self.at([0.0] * len(self.uncertain()))

    def at(self, scores: Iterable[float]) -> "Case":
        """The case with each uncertain number at the quantile of a standard normal score."""
        pairs = zip(self.uncertain().items(), scores, strict=True)
        return self.replace({key: prior.at(score) for (key, prior), score in pairs})

    def true(self) -> "Case":
        """The case with each uncertain number at its `truth`, or else at its prior's median."""
        stated = {key: prior.truth for key, prior in self.uncertain().items() if prior.truth is not None}
        return self.replace(stated).nominal()

    def coefficients(self) -> dict[str, Any]:
        """All that may vary over the site, by dotted key."""
        transport = self.transport
        tables = {"transport": transport, "transport.storage": transport and transport.storage}
        found = {f"{name}.{key}": value for name, table in tables.items() for key, value in table or ()}
        found |= {f"boundaries.{name}.inflow": own.inflow for name, own in self.boundaries.items()}
        for key in ("discharge", "area", "conductivity", "vertical_conductivity", "recharge"):
            found[f"flow.{key}"] = getattr(self.flow, key)
        return {key: value for key, value in found.items() if value is not None and key not in tables}

    def strength(self, source: sections.Source) -> float:
        """The concentration that a history of one gives an inlet, or a volume of one in a time of one."""
        factor = 1.0 if source.boundary else (self.units and self.units.load_factor) or 1.0
        return factor * source.strength  # type: ignore[operator]

    @property
    def design_criterion(self) -> str:
        return (self.design and self.design.criterion) or ("detection" if self.search else "a")

    @property
    def metre(self) -> float:
        """The metres in a length of one. Without [units], a wind is taken to blow in SI units."""
        return (self.units and factor(self.units.length, "m")) or 1.0

    @property
    def states_amounts(self) -> bool:
        """Whether a number in the case depends on the unit of concentration."""
        readings = self.readings
        numbers = [
            readings.noise_sd,
            readings.detection_limit,
            readings.background != "estimate" and readings.background,
        ]
        numbers += [own.value or own.inflow for own in self.boundaries.values()]
        unknowns: list[Any] = [self.initial, *self.sources.values()]
        for own in unknowns:
            numbers += [own.prior.mean, own.prior.sd]
            numbers += [
                not (each is None or (isinstance(each, float) and each == 0))
                for each in (own.known, own.truth)
            ]
        return any(numbers) or any(own.strength != 1 or own.limit for own in self.sources.values())

    def resolve(self, table: Any) -> Any:
        """A file name as a path from the case file's folder. Anything else is returned as it is."""
        if not isinstance(table, str | os.PathLike):
            return table
        path = Path(os.path.expanduser(os.fspath(table).replace("\\", "/").replace("\0", "\\0")))
        return self.file.parent / path if self.file else path

    @property
    def title(self) -> str:
        """The case file's name, or its folder's if the file is just `case`."""
        if self.file is None:
            return "case"
        return self.file.resolve().parent.name if self.file.stem == "case" else self.file.stem

    def refuse(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.file or 'case'}: {key}: {problem}")


def _unpack(value: Any) -> Any:
    """Nested dicts and lists of the stated keys. Data frames, arrays and functions stay as they are."""
    if isinstance(value, Section):
        value = {
            key: getattr(value, key) for key in type(value).model_fields if key in value.model_fields_set
        }
        value = {key: item for key, item in value.items() if item is not None}
    if isinstance(value, dict):
        return {key: _unpack(item) for key, item in value.items()}
    return [_unpack(item) for item in value] if isinstance(value, tuple) else value


def _priors(value: Any, key: str) -> Iterator[tuple[str, Uncertain]]:
    if isinstance(value, Uncertain):
        yield key.lstrip("."), value
    elif isinstance(value, Section | dict):
        for name, item in dict(value).items():
            yield from _priors(item, f"{key}.{name}")
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _priors(item, f"{key}[{index}]")
