"""From a case and its maps to a hierarchy: what is stated is fixed, and what is left out becomes unknown."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array, groups
from ..bayes.hierarchy import Hierarchy
from ..bayes.terms import Readings, Term, Unknown
from ..case import Case
from ..case.sections import SourcePrior
from ..maps import Maps

BROAD = 10.0  # times the largest reading: a prior that says nothing
ERROR_TOLERANCE = 1e-5  # of the error factor's largest singular value, where its scale is estimated
LOOKALIKE = 0.05


@dataclass(frozen=True)
class Columns:
    """Lays maps out as one matrix: sources, uniform state, fluctuation, background, sensor offsets, learned
    model error, and last the known offset."""

    case: Case
    count: int
    learned: Array

    def blocks(self, maps: Maps) -> dict[str, Array]:
        none, measured = np.zeros((len(maps.time), 0)), np.arange(len(maps.time)) < self.count
        unknown_state = self.case.initial.known is None
        names = np.unique(maps.sensor[: self.count]) if self.case.readings.offsets else maps.sensor[:0]
        stated = self.case.readings.background
        return {
            "sources": maps.source_map,
            "level": maps.level[:, None] if unknown_state and maps.level is not None else none,
            "fluctuation": maps.error_factor if unknown_state and maps.error_factor is not None else none,
            "background": maps.background[:, None],
            "offsets": (maps.sensor[:, None] == names) * (maps.background * measured)[:, None],
            "learned": self.learned,
            "offset": (maps.offset + (stated if isinstance(stated, int | float) else 0) * maps.background)[
                :, None
            ],
        }

    def matrix(self, maps: Maps) -> Array:
        return np.hstack(list(self.blocks(maps).values()))

    def places(self, maps: Maps) -> dict[str, slice]:
        widths = {name: block.shape[1] for name, block in self.blocks(maps).items()}
        ends = np.cumsum(list(widths.values())).tolist()
        return {
            name: slice(end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)
        }


def estimates_background(case: Case) -> bool:
    silent = case.initial.known is None and case.initial.prior.mean is None
    return case.readings.background == "estimate" or (case.readings.background is None and silent)


def leading_error(factor: Array, tolerance: float, most: int | None = None) -> Array:
    """The factor without directions far below its largest."""
    values, vectors = np.linalg.eigh(factor.T @ factor)
    keep = np.flatnonzero(values > tolerance**2 * values.max(initial=0))[::-1][:most]
    return factor @ vectors[:, keep]


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def formulate(columns: Columns, maps: Maps, values: Array, covariance: Any, noise_stated: bool) -> Hierarchy:
    """Every prior of an unknown is centred by the readings and the maps, so that no unit matters."""
    case, count = columns.case, len(values)
    matrix, places = columns.matrix(maps), columns.places(maps)
    seen, signal = matrix[:count], values - matrix[:count, -1]
    size = float(np.abs(signal).max()) or float(np.abs(values).max()) or 1.0
    spread = (float(np.std(signal)) if estimates_background(case) else _rms(signal)) or size
    span = float(np.ptp(maps.nodes))

    def gain(place: slice) -> float:
        return _rms(np.linalg.norm(seen[:, place], axis=1))

    wanted = []
    for index, name in enumerate(maps.sources):
        place = slice(index * len(maps.nodes), (index + 1) * len(maps.nodes))
        prior, key = (
            case.sources[name].prior if name in case.sources else SourcePrior(),
            f"sources.{name}.prior",
        )
        response = _rms(np.abs(seen[:, place]).sum(1))
        if not response and prior.sd is None:
            raise case.refuse(
                f"sources.{name}", "no reading can see it. Add readings at later times, or remove it."
            )
        scale = prior.sd or Unknown(f"{key}.sd", spread / response, 4.0)
        length = prior.length or Unknown(f"{key}.length", span / 10, 3.0, span / (2 * len(maps.nodes)))
        wanted.append(Term(name, place, scale, prior.mean, length, tuple(maps.nodes)))

    state, nuisance = case.initial.prior, []
    if gain(places["level"]):
        if state.mean is not None:
            nuisance.append(Term("level", places["level"], 0.0, state.mean))
        elif not _mimicked(seen, places, wanted if estimates_background(case) else None):
            nuisance.append(Term("level", places["level"], BROAD * size))
    if gain(places["fluctuation"]):
        scale = (
            1.0
            if state.gamma
            else state.sd or Unknown("initial.prior.sd", 0.1 * spread / gain(places["fluctuation"]), 10.0)
        )
        nuisance.append(Term("fluctuation", places["fluctuation"], scale))
    if estimates_background(case) and gain(places["background"]):
        nuisance.append(background_term(columns, maps, values))
    if gain(places["offsets"]):
        nuisance.append(
            Term("offsets", places["offsets"], Unknown("readings.offsets.sd", 0.1 * spread, 10.0))
        )
    if gain(places["learned"]):
        nuisance.append(Term("learned", places["learned"], 1.0))

    sensor = np.zeros(count, dtype=int)
    for index, rows in enumerate(groups(maps.sensor[:count]).values()):
        sensor[rows] = index
    readings = Readings(values, sensor, maps.time[:count], covariance)
    if not noise_stated:
        unit = spread / readings.typical_sd
        readings = replace(readings, scale=Unknown("readings.noise_sd", 0.03 * unit, 10.0, 1e-5 * unit))
    return Hierarchy(readings, lambda _: matrix, tuple(wanted), tuple(nuisance))


def background_term(columns: Columns, maps: Maps, values: Array) -> Term:
    size = float(np.abs(values).max()) or 1.0
    return Term("background", columns.places(maps)["background"], BROAD * size / (_rms(maps.background) or 1))


def _mimicked(seen: Array, places: dict[str, slice], sources: list[Term] | None) -> bool:
    """Whether a uniform initial state reads just like the background and constant sources together.

    The background is then, by definition, what was there at the start.
    """
    if sources is None:
        return False
    level = seen[:, places["level"]][:, 0]
    others = np.column_stack(
        [seen[:, places["background"]], *(seen[:, term.columns].sum(1) for term in sources)]
    )
    others = others / (np.linalg.norm(others, axis=0) + 1e-300)
    left = level - others @ np.linalg.lstsq(others, level)[0]
    return _rms(left) <= LOOKALIKE * max(float(np.std(level)), 1e-3 * _rms(level))
