"""Validate a case without solving anything."""

import os
from dataclasses import dataclass
from typing import Any

from ..case import Case
from ..site import sizes
from .job import checked_site, job
from .reference import reference_site


@dataclass(frozen=True)
class Checked:
    sizes: dict[str, int]
    memory_bytes: float
    findings: list[str]

    def __str__(self) -> str:
        lines = [f"{name:<18}{count:>12,}" for name, count in self.sizes.items()]
        return "\n".join(
            [
                *lines,
                f"{'expected memory':<18}{self.memory_bytes / 2**30:>9.1f} GB",
                *self.findings,
                "The case is valid.",
            ]
        )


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
        nodes, counts = (
            len(site.clock.nodes),
            {"sensors": site.placed, "readings": len(site.rows) - site.predicted},
        )
        counts |= {
            "history nodes": nodes * len(site.unknown_sources),
            "uncertain numbers": len(loaded.uncertain()),
        }
        vertices, dimension = site.domain.points.shape if site.domain else (0, 1)
        if site.domain:
            counts = {"vertices": vertices, "cells": len(site.domain.cells)} | counts
        memory = sizes.expected_bytes(loaded, vertices, dimension, len(site.sites), len(site.rows), nodes)
        return Checked(counts, memory, [*site.warnings, *site.notes])
