"""Export the maps from the sources and the initial state to the readings."""

import os
from dataclasses import replace
from typing import Any

from ..case import Case
from ..maps import Maps
from .job import checked_site, job
from .model import Model
from .observations import stencil_weights
from .output import Folder, Output


def export(case: Case | str | os.PathLike[str], out: Folder = None, *, comm: Any = None) -> Maps:
    """The maps, at the medians of any uncertain numbers. Under MPI only the first rank gets `initial_map`."""
    with job(comm) as team:
        site = checked_site(case, "export", team)
        output = Output(out, ("maps.npz",), site.files, team)
        model = Model(replace(site, case=site.case.nominal()), team)
        whole: dict[str, Any] = {}
        if site.case.initial.known is None:
            space = model.problem.space
            whole = {
                "initial_map": model.gathered(model.initial_map),
                "points": space.gather(space.points[: space.size].T).T,
            }
        maps = replace(model.maps(), **whole)
        if site.stencil:
            maps = maps.combined(*stencil_weights(model))
        output.write(lambda folder: maps.save(folder / "maps.npz"))
        return maps
