"""The effects of the approximations that docs/methods.md names. Usage: python validation/approximations.py
[SEEDS]"""

import sys
from dataclasses import replace

import flaws
import numpy as np
import pandas as pd
import records
import scipy.sparse as sparse
from observation_design import STUDY

import adr_inverse as adr
from adr_inverse.inference.errors import DISPERSION, SPEED, STAY, STORAGE
from adr_inverse.inference.exact import exact_posterior
from adr_inverse.inference.kernels import Kernels
from adr_inverse.inference.mapped import Coding, MappedResponses, design_matrix
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.workflow.model import Model
from adr_inverse.workflow.setting import Setting

SCORES = {
    "exact": [0, 0, -1, 0],
    "faster": [1.6, -1.5, -1, 0],
    "slower": [-1.6, 1.5, -1, 0],
    "storage": [0, 0, 1.7, -0.3],
}


def form_errors(site, solved=True):
    """The largest difference of a pulse's readings from the closed form, over their peak, by transport
    error."""
    maps = adr.export(adr.Case(**records.physics(site)).replace({"sensors.times": list(records.TIMES[::3])}))
    coding = Coding(design_matrix(maps).shape, 1, Kernels.of(maps, len(maps.time)))
    responses = MappedResponses(
        maps if solved else replace(maps, variants={}), coding, [SPEED, DISPERSION, STORAGE, STAY]
    )
    history, errors = 10 * np.exp(-0.5 * ((records.FINE - 50) / 6) ** 2), {}
    for name, scores in SCORES.items():
        found = responses.values(np.array(scores))
        storage = found[STORAGE] and (found[STORAGE] * found[STAY], found[STORAGE])
        v, d = found[SPEED], records.DIFFUSIVITY * found[SPEED] * found[DISPERSION]
        exact = np.ravel(
            [records.transported(site, at, history, v, d, storage)[::3] for at in records.SENSORS[site]]
        )
        ours = responses.at(np.array(scores)).view(0).matrix @ np.interp(maps.nodes, records.FINE, history)
        errors[name] = np.abs(ours - exact).max() / exact.max()
    return errors


def coarse_mesh(seed):
    """The total's relative error and whether it is covered, with the mesh's term and without."""
    case, history = flaws.case_of("plume", "none", seed)
    case, true = (
        case.replace({"domain.cell_size": 4.0, "inference.samples": 100}),
        np.trapezoid(history, records.FINE),
    )
    maps = adr.export(case)
    bare = replace(maps, variants={name: own for name, own in maps.variants.items() if name != "finer"})
    for name, own in (("with the mesh's term", maps), ("without", bare)):
        total = adr.run(case, maps=own).total("s")
        yield name, abs(total["mean"] / true - 1), total["lower"] <= true <= total["upper"]


def flushed_at_another_speed(seed):
    """The same, when the speed and the dispersion are off while the initial state is flushed out."""
    case, history = flaws.case_of("reach", "flushed background", seed)
    wrong = {
        "flow.velocity[0]": (0.88, 1.12)[seed % 2],
        "transport.diffusivity": 1.2,
        "inference.samples": 100,
    }
    total, true = adr.run(case.replace(wrong)).total("s"), np.trapezoid(history, records.FINE)
    yield "flushed at another speed", abs(total["mean"] / true - 1), total["lower"] <= true <= total["upper"]


def stencil_sd_ratio():
    """The total's sd in the study with a stencil, with its noise taken as independent, over the exact one."""
    team, changes = Team(), {"sensors.operator": "stencil", "readings": {"noise_sd": 0.01}, "inference": None}
    site = prepare(STUDY.replace(changes), "run", team)
    form = Setting.of(site, Model(site, team)).form
    plain = replace(form.observations, covariance=sparse.diags_array(form.observations.covariance.diagonal()))
    found = [exact_posterior(own, False) for own in (replace(form, observations=plain), form)]
    return np.divide(*(own.exact.predict(own.periods.matrix).sd[0] for own in found))


if __name__ == "__main__":
    kinds = {
        (site, solved): form_errors(site, solved) for site in records.SENSORS for solved in (True, False)
    }
    print(pd.DataFrame(kinds).round(4), f"stencil {stencil_sd_ratio():.3f}", sep="\n")
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 10)
    rows = [row for seed in seeds for each in (coarse_mesh, flushed_at_another_speed) for row in each(seed)]
    print(
        pd.DataFrame(rows, columns=["run", "error", "covered"])
        .groupby("run")
        .agg({"error": "median", "covered": "mean"})
    )
