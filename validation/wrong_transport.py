"""Coverage when the model is wrong: a velocity 25% off, a coarse mesh, an unknown position.

Readings are made on a finer mesh than the one that inverts them.
Usage: python validation/wrong_transport.py [REPEATS [velocity|mesh|position ...]]
"""

import sys

import numpy as np
import pandas as pd

import adr_inverse as adr

NODES = np.linspace(0, 1, 31)
SENSORS = np.array([[0.45, 0.3], [0.6, 0.38], [0.6, 0.2], [0.8, 0.3]])
PLUME = adr.Case(
    domain={"box": [[0, 0], [1, 0.6]], "cell_size": 0.04},
    flow={"kind": "uniform", "velocity": [1.0, 0]},
    transport={"diffusivity": 0.02},
    time={"end": 1, "steps": len(NODES) - 1},
    sources={"s": {"centre": [0.25, 0.3], "width": 0.04}},
    initial={"known": 0},
    sensors={"path": SENSORS, "times": {"start": 0.04, "stop": 1, "step": 0.04}},
)


def release(rng):
    return np.exp(-0.5 * ((NODES - rng.uniform(0.2, 0.45)) / rng.uniform(0.06, 0.1)) ** 2)


def measured(seed, truth, changes):
    fine = {
        "domain.cell_size": 0.0125,
        "sources.s.truth": truth,
        "inference.seed": seed,
        "readings.noise_sd": 0.03,
    }
    readings = adr.simulate(PLUME.replace(fine | changes)).readings
    return {"readings": {"path": readings, "accuracy": 0}, "inference.seed": seed}


def total_row(name, case, truth):
    total, wanted = adr.run(case).total("s"), np.trapezoid(truth, NODES)
    covered = total["lower"] <= wanted <= total["upper"]
    return {
        "run": name,
        "covered": covered,
        "error": abs(total["mean"] / wanted - 1),
        "width": (total["upper"] - total["lower"]) / wanted,
    }


def velocity(seed):
    truth = release(np.random.default_rng(seed))
    case = PLUME.replace(measured(seed, truth, {"flow.velocity[0]": (1.25, 0.75)[seed % 2]}))
    return [
        total_row("velocity inferred", case.replace({"flow.velocity[0]": {"mean": 1, "sd": 0.25}}), truth),
        total_row("velocity taken as exact", case, truth),
        total_row(
            "velocity taken as exact, no discrepancy", case.replace({"inference.discrepancy": False}), truth
        ),
    ]


def mesh(seed):
    truth = release(np.random.default_rng(seed))
    case = PLUME.replace(measured(seed, truth, {}) | {"domain.cell_size": 0.15})
    return [
        total_row(
            "coarse mesh, corrected",
            case.replace({"model_error.reference": {"domain": {"cell_size": 0.025}}}),
            truth,
        ),
        total_row("coarse mesh", case, truth),
        total_row("coarse mesh, no discrepancy", case.replace({"inference.discrepancy": False}), truth),
    ]


def position(seed):
    rng = np.random.default_rng(seed)
    truth, centre = release(rng), rng.uniform([0.15, 0.2], [0.35, 0.4])
    priors = [{"mean": 0.3, "sd": 0.15}, {"mean": 0.3, "sd": 0.15}]
    changes = measured(seed, truth, {"sources.s.centre": centre}) | {
        "sources.s.centre": priors,
        "domain.cell_size": 0.025,
    }
    boxes = adr.run(PLUME.replace(changes)).location
    holds = (np.abs(boxes[["x", "y"]].to_numpy() - centre) <= boxes[["dx", "dy"]].to_numpy() / 2).all(1)
    error = np.linalg.norm(boxes["probability"] @ boxes[["x", "y"]] - centre)
    size = np.sqrt((boxes["dx"] * boxes["dy"])[boxes["in_region"]].sum())
    return [
        {"run": "position", "covered": bool(boxes["in_region"][holds].any()), "error": error, "width": size}
    ]


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 30
    for name in sys.argv[2:] or ("velocity", "mesh", "position"):
        rows = pd.DataFrame([row for seed in range(repeats) for row in globals()[name](seed)])
        print(
            rows.groupby("run", sort=False)
            .agg({"covered": "mean", "error": "median", "width": "median"})
            .round(3),
            flush=True,
        )
