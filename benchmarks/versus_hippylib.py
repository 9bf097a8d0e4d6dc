"""This package beside hIPPYlib, in one run and on one thread each.

peer/environment.yml says how to install hIPPYlib.
"""

import argparse
import shlex
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measure import Usage, command, measure, python, row, table, write_case

from adr_inverse.workflow.new import EXAMPLES

type Peer = Callable[..., Usage]

AGREEMENT_OF_MAPS = 1e-5
AGREEMENT_OF_PRIORS = 1e-5
ACCURACY = 0.01
NOISE_OF_EXACT_FILE = 0.00132447
COLUMNS = ["", "hIPPYlib, s", "Ours, s", "Ratio", "Target", "hIPPYlib, MB", "Ours, MB"]
# Meshes are made in processes of their own, since a child's peak memory starts at its parent's.
STUDY_MESH = """
import numpy as np, pathlib
from adr_inverse.meshing import box, files
from adr_inverse.workflow.new import EXAMPLES
domain = api.Case.load(EXAMPLES / "study").domain
mesh = box.mesh_box(np.array(domain.box), np.array(domain.obstacles), float(argv[1]))
files.write_vtu(pathlib.Path(argv[0]), mesh, {})
"""
PEER_MESH = """
import numpy as np, pathlib
from adr_inverse.meshing.files import read_mesh
mesh = read_mesh(pathlib.Path(argv[0]))
np.savez(argv[1], points=mesh.points + mesh.origin, cells=mesh.cells)
print(len(mesh.points))
"""
EXPORT = "api.export(argv[0]).save(argv[1])"
GIVEN_FLOW = """
import time
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.workflow.model import Model
first = Model(prepare(argv[0], "export", Team()), Team())
first.problem.current
def seconds():
    start = time.perf_counter()
    first.varied(first.case).maps()
    return time.perf_counter() - start
print(sorted(seconds() for _ in range(3))[1])
"""
INFER = "import numpy; numpy.save(argv[1], api.run(argv[0]).initial.to_records(index=False))"
EXACT = """
import numpy as np, scipy.sparse.linalg as sparse
from adr_inverse.parallel import Team
from adr_inverse.pde.linalg import own_rows
from adr_inverse.site import prepare
from adr_inverse.workflow.model import Model
problem = Model(prepare(argv[0], "run", Team()), Team()).problem
system, prior, noise = problem.sweeps.system, problem.prior, problem.case.readings.noise_sd
mass, gram = own_rows(system.mass), own_rows(prior.mass)
step, smooth = (sparse.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.01, options={"SymmetricMode": True}).solve
                for matrix in ((mass + 0.1 * own_rows(system.stiffness)).T, own_rows(prior.operator)))
states = [problem.observer.probes.T.toarray()]
for _ in range(40):
    states.append(mass.T @ step(states[-1]))
rows = np.hstack(states[10::2])
cross = smooth(gram @ smooth(rows))
root = np.linalg.cholesky(rows.T @ cross + noise**2 * np.eye(rows.shape[1]))
variance = prior.variance() - np.sum(np.linalg.solve(root, cross.T) ** 2, axis=0)
np.save(argv[1], np.sqrt(variance)[np.argsort(problem.space.order)])
"""


def compare(label: str, theirs: Usage, ours: Usage, target: str) -> None:
    row(
        label,
        theirs.seconds,
        ours.seconds,
        theirs.seconds / ours.seconds,
        target,
        theirs.megabytes,
        ours.megabytes,
    )


def check(label: str, errors: Any, limit: float | None = None) -> bool:
    """Print a line on some relative differences, and say whether they are within the limit."""
    worst = float(np.abs(errors).max())
    verdict = "" if limit is None else f" (limit {limit:g}: {'met' if worst <= limit else 'MISSED'})"
    print(f"\n{label}: median {np.median(np.abs(errors)):.2g}, largest {worst:.2g}{verdict}", flush=True)
    return limit is None or worst <= limit


def source_map(peer: Peer, folder: Path, cell_size: float) -> bool:
    study = tomllib.loads((EXAMPLES / "study" / "case.toml").read_text())
    del study["sources"]["amplitude"]["truth"]
    study["sensors"]["path"] = EXAMPLES / "study" / "sensors.csv"
    study["time"]["scheme"] = "implicit-euler"
    study |= {"domain": {"mesh": folder / "mesh.vtu"}, "initial": {"known": 0}, "solver": {"cache": False}}
    del study["inference"]
    case = write_case(folder / "study", study)
    longer = write_case(folder / "longer", study | {"time": study["time"] | {"steps": 1000}})
    for size in (0.04, cell_size):  # the first round compiles the forms
        python(STUDY_MESH, folder / "mesh.vtu", size)
        vertices = int(python(PEER_MESH, folder / "mesh.vtu", folder / "mesh.npz").last_line)
        theirs = peer("source_map.py", folder / "mesh.npz", folder / "theirs.npz")
        ours = python(EXPORT, case, folder / "ours.npz")
    found, expected = np.load(folder / "ours.npz")["source_map"], np.load(folder / "theirs.npz")
    short, long = (float(python(GIVEN_FLOW, each).last_line) for each in (case, longer))
    table(f"The study's source map on {vertices:,} vertices, with 100 implicit Euler steps", COLUMNS)
    seconds = float(expected["map_seconds"])
    row("Given the flow", seconds, short, seconds / short, "50, aim 100", "", "")
    compare("Whole process", theirs, ours, "10")
    maps = {"hIPPYlib": expected["source_map"], "Ours": found}
    for name, size in (("Ours at degree 2", 2 * cell_size), ("reference", cell_size / 1.5)):
        python(STUDY_MESH, folder / "mesh.vtu", size)
        quadratic = write_case(folder / "quadratic", study | {"domain": study["domain"] | {"degree": 2}})
        usage = [python(EXPORT, quadratic, folder / "ours.npz") for _ in range(1 + (size > cell_size))][-1]
        maps[name] = np.load(folder / "ours.npz")["source_map"]
        if size > cell_size:
            compare("Whole process, ours at degree 2 on cells twice as wide", theirs, usage, "10")
    reference = maps.pop("reference")
    for name, own in maps.items():
        check(f"{name}, against degree 2 on finer cells", (own - reference) / np.abs(reference).max())
    print(f"\nTen times the steps take {long / short:.2f} times as long, given the flow (target: under 2).")
    difference = (found - expected["source_map"]) / np.abs(found).max()
    return check("Difference of the maps, over the largest entry", difference, AGREEMENT_OF_MAPS)


def field_case(folder: Path, data: Path, mesh: str, noise_sd: float, readings: Any) -> Path:
    """The peer's example, with its `readings`, (sensors, times)."""
    names = np.loadtxt(data / "sensors.csv", str, delimiter=",", skiprows=1, usecols=0)
    lines = [f"{names[site]},{1 + 0.2 * at:.1f},{value}" for (site, at), value in np.ndenumerate(readings)]
    (folder / "readings.csv").write_text("\n".join(["sensor,time,value", *lines]))
    tables = {
        "domain": {"mesh": data / mesh, "degree": 2},
        "flow": {"kind": "stokes", "walls": {"left": [0, 1], "right": [0, -1]}, "corners": "driven"},
        "transport": {"diffusivity": 0.001},
        "time": {"end": 4, "steps": 40, "scheme": "implicit-euler"},
        "initial": {"infer": True, "prior": {"mean": 0.25, "gamma": 1, "delta": 8}},
        "sensors": {"path": data / "sensors.csv"},
        "readings": {"path": "readings.csv", "noise_sd": noise_sd},
        "inference": {"discrepancy": False},  # the peer has none
    }
    return write_case(folder, tables)


def at_points(ours: Any, points: Any) -> Any:
    """Our rows, in the order of another solver's points."""
    places = ours["x"] + 1j * ours["y"]
    return ours[[np.abs(places - complex(*point)).argmin() for point in points]]


def initial_state(peer: Peer, folder: Path, data: Path) -> bool:
    def both(mesh: str, noise_sd: float | None) -> tuple[Path, Usage, Usage, Any, Any]:
        python(PEER_MESH, data / mesh, folder / "mesh.npz")
        theirs = peer("initial_state.py", folder / "mesh.npz", data / "sensors.csv", folder / "theirs.npz")
        expected = dict(np.load(folder / "theirs.npz"))
        case = field_case(folder, data, mesh, noise_sd or float(expected["noise_sd"]), expected["readings"])
        return case, theirs, python(INFER, case, folder / "ours.npy"), expected, np.load(folder / "ours.npy")

    def against_dense(label: str, case: Path, found: Any, limit: float) -> bool:
        python(EXACT, case, folder / "exact.npy")
        return check(
            f"{label}, posterior sd against dense algebra",
            found["sd"] / np.load(folder / "exact.npy") - 1,
            limit,
        )

    case, *_, found = both("ad_20.msh", NOISE_OF_EXACT_FILE)  # also compiles the forms
    command("run", case, "--out", folder / "warm")
    passed = against_dense("ad_20", case, found, 0.001)
    exact = np.genfromtxt(data / "exact_sd_ad_20_p2.csv", delimiter=",", names=True)
    found = at_points(found, zip(exact["x"], exact["y"], strict=True))
    passed &= check(
        "ad_20, prior sd against the exact file",
        found["prior_sd"] / exact["prior_sd"] - 1,
        AGREEMENT_OF_PRIORS,
    )
    check("ad_20, posterior sd against the exact file", found["sd"] / exact["posterior_sd"] - 1)

    case, theirs, ours, expected, found = both("ad_10k.msh", None)
    table(
        "The initial state on ad_10k, from the flow to the pointwise sd.",
        COLUMNS,
    )
    compare("Python, without result files", theirs, ours, "10")
    compare("Command line, with the report", theirs, command("run", case, "--out", folder / "out"), "10")
    passed &= against_dense("ad_10k", case, found, ACCURACY)
    found = at_points(found, expected["points"])
    check("ad_10k, posterior sd against hIPPYlib's", found["sd"] / expected["posterior_sd"] - 1)
    check("ad_10k, mean against hIPPYlib's, in sds", (found["mean"] - expected["mean"]) / found["sd"])
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "peer", help='the command for its Python, such as "micromamba run -p .conda-peer python"'
    )
    parser.add_argument("data", type=Path, help="holds hippylib_case/ with the meshes, sensors and exact sd")
    parser.add_argument("--only", choices=["map", "field"])
    parser.add_argument("--cell-size", type=float, default=0.006, help="of the study's mesh")
    arguments = parser.parse_args()

    def peer(script: str, *words: Any) -> Usage:
        return measure(*shlex.split(arguments.peer), Path(__file__).parent / "peer" / script, *words)

    with tempfile.TemporaryDirectory() as folder:
        passed = arguments.only == "field" or source_map(peer, Path(folder), arguments.cell_size)
        if arguments.only != "map":
            passed &= initial_state(peer, Path(folder), arguments.data.resolve() / "hippylib_case")
    sys.exit(0 if passed else "The results do not agree.")


if __name__ == "__main__":
    main()
