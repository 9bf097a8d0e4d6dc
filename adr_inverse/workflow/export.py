"""Export the maps from the sources and the initial state to the readings."""

import os
from dataclasses import replace
from typing import Any

from ..case import Case
from ..inference.errors import stated_in_full, transport_errors
from ..maps import Maps
from .air import model_of
from .job import checked_site, job
from .output import Folder, Output


def export(case: Case | str | os.PathLike[str], out: Folder = None, *, comm: Any = None) -> Maps:
    """The maps, at the medians of any uncertain numbers. Under MPI only the first rank gets `initial_map`."""
    with job(comm) as team:
        site = checked_site(case, "export", team)
        output = Output(out, ("maps.npz",), site.files, team)
        model = model_of(site, team)
        whole: dict[str, Any] = {}
        if site.case.initial.known is None and not site.weather:
            space = model.problem.space
            whole = {
                "initial_map": model.gathered(model.initial_map),
                "points": space.gather(space.points[: space.size].T).T,
            }
        maps = replace(model.maps(), **whole)
        if errors := transport_errors(
            model.case, stated_in_full(model.case, maps.sources, maps.level is not None)
        ):
            maps = model.with_variants(maps, errors)
        if site.stencil:
            maps = replace(maps.combined(*model.stencil_weights()), typical=0.0)
        output.write(lambda folder: maps.save(folder / "maps.npz"))
        return maps
