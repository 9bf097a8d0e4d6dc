"""Validate a case without solving anything."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import groups
from ..case import Case
from ..case.reader import listed
from ..site import Site
from .costs import Costs
from .job import checked_site, job
from .labels import labels_of
from .plan import Passage, Plan, needs_plan
from .reference import reference_site

MOST_LINES = 50


@dataclass(frozen=True)
class Checked:
    """`understood` says in lines what was read: the period, the units, the sensors and the travel times."""

    sizes: dict[str, int]
    memory_bytes: float
    findings: list[str]
    understood: list[str]
    seconds: float

    def __str__(self) -> str:
        lines = [f"{name:<18}{count:>12,}" for name, count in self.sizes.items()]
        lines += [f"{'expected memory':<18}{self.memory_bytes / 2**30:>9.1f} GB"]
        amount, unit = (self.seconds, "s") if self.seconds < 90 else (self.seconds / 60, "min")
        lines += [
            f"{'expected time':<18}{float(f'{amount:.1g}'):>{11 - len(unit)},g} {unit} on one core, roughly"
        ]
        return "\n".join([*lines, *self.understood, *self.findings, "The case is valid."])


def check(case: Case | str | os.PathLike[str], *, comm: Any = None) -> Checked:
    """Read and check every input, for each job that the case is written for."""
    with job(comm) as team:
        loaded = case if isinstance(case, Case) else team.first(lambda: Case.load(case))
        unknown = [source for source in loaded.sources.values() if source.known is None]
        synthetic = (
            unknown
            and all(source.truth is not None for source in unknown)
            and loaded.sensors.path is not None
        )
        jobs = ["design"] * bool(loaded.design) + ["run"] * bool(
            loaded.readings.path is not None or synthetic or loaded.maps
        )
        for name in jobs or ["export"]:
            site = checked_site(loaded, name, team)
            if loaded.model_error:
                reference_site(site, name, team)
        plan = Plan.of(site, Passage.guessed(site)) if name == "run" and needs_plan(site) else None
        costs = Costs.of(site, name, plan)
        team.first(lambda: costs.require(site))
        counts = {
            "sensors": site.placed,
            "readings": len(site.rows) - site.predicted,
            "history nodes": len(site.clock.nodes) * len(site.unknown_sources),
            "uncertain numbers": len(loaded.uncertain()),
        }
        if site.domain and not site.weather:
            counts = {"vertices": len(site.mesh.points), "cells": len(site.mesh.cells)} | counts
        understood = _understood(site) + (
            [f"a run will take the record roughly {plan.described(site)}"] if plan else []
        )
        return Checked(counts, costs.bytes, [*site.warnings, *site.notes], understood, costs.seconds)


def _understood(site: Site) -> list[str]:
    clock, labels, measured = site.clock, labels_of(site.case), site.measured
    lines = [f"period: {clock.span}, in steps of {clock.duration(np.median(np.diff(clock.nodes)))}"]
    if labels:
        kinds = ("length", "time", "mass", "rate", "concentration")
        lines.append("units: " + ", ".join(f"{kind} {labels[kind]}" for kind in kinds))
    if (wind := site.weather) is not None:
        mean = wind.own_speed @ np.exp(1j * wind.heading)
        lines.append(
            f"wind: {len(wind.start):,} periods of {clock.duration(np.median(wind.end - wind.start))}, "
            f"{wind.calm.sum():,} of them calm; {wind.own_speed.mean():.2g} m/s, on balance from "
            f"{(np.degrees(np.angle(mean)) + 180) % 360:.0f}°"
        )
    rows = groups(measured.rows.site) if measured else {}
    for at, name in enumerate(site.sites.names[: min(site.placed, MOST_LINES)]):
        if measured and (own := rows.get(at)) is not None:
            values, times, below = measured.value[own], measured.rows.time[own], measured.censored[own].sum()
            count = f"{len(own):,} reading{'s' * (len(own) > 1)}" + f" ({below:,} non-detects)" * bool(below)
            span = f"{values.min():.4g} to {values.max():.4g} {labels.get('concentration', '')}".strip()
            lines.append(
                f"sensor {name}: {count} of {span}, from {clock.label(times[0])} to {clock.label(times[-1])}"
            )
        elif measured:
            lines.append(f"sensor {name}: no readings")
    lines += [f"and {site.placed - MOST_LINES:,} more sensors"] * bool(measured and site.placed > MOST_LINES)
    for source, journeys in list(site.travel.items())[:MOST_LINES]:
        each = (
            f"{name} {'upstream' if math.isnan(time) else clock.duration(time)}"
            for name, time in journeys.items()
        )
        lines.append(f"travel time from {source}, roughly: {listed(each, '{}')}")
    return lines
