"""Coverage and width of the 95% intervals over seeded synthetic cases that state nothing but the physics.

Usage: python validation/calibration.py [CASES [nonnegative]]
"""

import sys
from functools import cache

import numpy as np
import pandas as pd

import adr_inverse as adr

SHAPES = ("smooth", "pulse", "step")
NODES = np.linspace(0, 1, 61)


@cache
def site_maps(name):
    common = {"time": {"end": 1, "steps": len(NODES) - 1}}
    times = {"start": 0.025, "stop": 1, "step": 0.025}
    if name == "reach":
        return adr.export(
            adr.Case(
                domain={"box": [[0], [1]], "cell_size": 0.01},
                flow={"kind": "uniform", "velocity": [2]},
                transport={"diffusivity": 0.04},
                sources={"s": {"boundary": "left"}},
                sensors={"path": np.array([0.2, 0.45]), "times": times},
                **common,
            )
        )
    return adr.export(
        adr.Case(
            domain={"box": [[0, 0], [1, 0.6]], "cell_size": 0.04},
            flow={"kind": "uniform", "velocity": [1.5, 0]},
            transport={"diffusivity": 0.03, "decay": 0.3},
            sources={"s": {"centre": [0.25, 0.3], "width": 0.05}},
            sensors={"path": np.array([[0.4, 0.3], [0.55, 0.38], [0.7, 0.25]]), "times": times},
            **common,
        )
    )


def history(shape, rng):
    if shape == "smooth":
        waves = np.sin(np.outer(NODES, rng.uniform(2, 12, 3)) + rng.uniform(0, 6.3, 3)) @ rng.uniform(
            0.1, 0.35, 3
        )
        return 1 + waves
    if shape == "pulse":
        return np.exp(-0.5 * ((NODES - rng.uniform(0.1, 0.8)) / rng.uniform(0.015, 0.08)) ** 2)
    start = rng.uniform(0.05, 0.6)
    return 1.0 * ((start <= NODES) & (start + rng.uniform(0.15, 0.9) > NODES))


def one_case(seed, nonnegative):
    rng = np.random.default_rng(seed)
    shape, maps = SHAPES[seed % 3], site_maps(("reach", "plume")[seed // 3 % 2])
    truth = 10 ** rng.uniform(-6, 6) * history(shape, rng)
    clean = maps.source_map @ truth
    noise, background = clean.max() * 10 ** rng.uniform(-2.7, -1), clean.max() * rng.choice([0, 0.3, 10])
    # The background stays, or is flushed out. Below an inlet no readings could tell which, so there it stays.
    values = (
        clean
        + background * (maps.level if rng.random() < 0.3 and seed // 3 % 2 else 1)
        + noise * rng.standard_normal(len(clean))
    )
    readings = pd.DataFrame({"sensor": maps.sensor, "time": maps.time, "value": values})
    case = adr.Case(
        readings={"path": readings}, sources={"s": {"nonnegative": nonnegative}}, inference={"seed": seed}
    )
    results = adr.run(case, maps=maps)
    total, bands, wanted = results.total("s"), results.sources, np.trapezoid(truth, NODES)
    return {
        "shape": shape,
        "total covered": total["lower"] <= wanted <= total["upper"],
        "band coverage": np.mean((bands["lower"] <= truth) & (truth <= bands["upper"])),
        "total width": (total["upper"] - total["lower"]) / wanted,
        "band width": np.mean(bands["upper"] - bands["lower"]) / truth.max(),
        "error": np.linalg.norm(bands["mean"] - truth) / np.linalg.norm(truth),
    }


def summary(cases, nonnegative=False):
    table = pd.DataFrame(one_case(seed, nonnegative) for seed in range(cases))
    rules = dict.fromkeys(table.columns[1:3], "mean") | dict.fromkeys(table.columns[3:], "median")
    return pd.concat([table, table.assign(shape="all")]).groupby("shape", sort=False).agg(rules)


if __name__ == "__main__":
    print(summary(int(sys.argv[1]) if sys.argv[1:] else 240, "nonnegative" in sys.argv).round(3))
