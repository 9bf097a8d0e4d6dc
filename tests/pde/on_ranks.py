"""Save the results of a few cases, on however many ranks this script is started."""

import sys

import numpy as np

from adr_inverse import Case, export, run, simulate
from adr_inverse.parallel import Team
from adr_inverse.workflow.new import EXAMPLES

study = Case.load(EXAMPLES / "study").replace(
    {
        "solver": {"cache": False, "tolerance": 1e-4},
        "time.steps": 20,
        "inference": None,
        "sensors": {"path": np.array([[0.4, 0.4], [0.2, 0.8]]), "times": [0, 0.25, 0.52, 1]},
    }
)
log = {"kind": "log", "path": {"time": [0, 1], "vx": [1, 0], "vy": [0, 1]}}
tiny = Case(
    domain={"box": [[0], [1]], "cell_size": 0.5},
    flow={"kind": "uniform", "velocity": [1]},
    transport={"diffusivity": 0.05},
    time={"end": 1, "steps": 5},
    sources={"a": {"boundary": "left", "truth": 1, "prior": {"mean": 0, "sd": 1, "length": 0.3}}},
    initial={"prior": {"mean": 1, "sd": 0.2, "length": 0.5}, "truth": "sample"},
    sensors={"path": np.array([0, 0.5, 1]), "times": [0, 0.5, 1]},
    readings={"noise_sd": 0.01},
    solver={"cache": False},
)
cases = {
    "study": study,
    "quadratic": study.replace({"domain.degree": 2, "time.scheme": None}),
    "log": study.replace(
        {
            "flow": log,
            "time": {"end": 1, "steps": 5, "scheme": "crank-nicolson"},
            "boundaries.left": {"value": 40},
        }
    ),
    "tiny": tiny,
    "tiny log": tiny.replace({"flow": {"kind": "log", "path": {"time": [0, 1], "vx": [1, 0.5]}}}),
    "tiny galerkin": tiny.replace({"time.scheme": "galerkin", "solver.method": "full"}),
}
saved, first = {}, Team().rank == 0
for name, case in cases.items():
    maps, simulation, posterior = export(case), simulate(case), run(case).sources
    if first:
        saved |= {
            f"{name}: source map": maps.source_map,
            f"{name}: initial map": maps.dense_initial_map(),
            f"{name}: points": maps.points,
            f"{name}: readings": simulation.readings["value"],
            f"{name}: fields": simulation.fields.changing["concentration"],
            f"{name}: mean": posterior["mean"],
            f"{name}: sd": posterior["sd"],
        }
    if name == "study":
        vertices = simulation.scene.mesh.points + simulation.scene.mesh.origin
state = {"known": lambda points: np.sin(points @ [3, 5])}
everywhere = study.replace({"sensors": {"path": vertices, "times": [0]}, "initial": state, "readings": None})
saved |= {"vertices": simulate(everywhere).readings["value"], "state at vertices": state["known"](vertices)}
if first:
    np.savez(sys.argv[1], **saved)
