"""The packaged examples, the scripts, and the package as it is installed."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import launch

import adr_inverse as api
from adr_inverse.workflow.new import EXAMPLES

ROOT = Path(__file__).parents[2]
# The integrals of the pulses in scripts/example_readings.py.
TOTALS = {
    "stream": {"spill": (30 * 260 + 12 * 380) * np.sqrt(2 * np.pi)},
    "aquifer": {"tank": 9 * 60 * np.sqrt(2 * np.pi), "lagoon": 4 * (600 - 260)},
    "gaining": {"outfall": 0.012 * 1100 * np.sqrt(2 * np.pi)},
    "wellfield": {"depot": 0.15 * 160 * np.sqrt(2 * np.pi)},
    "room": {"solvent": 2 * 90 * np.sqrt(2 * np.pi)},
}
# The command line with the packages that pip cannot supply hidden.
PIP_ALONE = """
import sys
sys.modules |= dict.fromkeys(["dolfinx", "petsc4py", "mpi4py", "gmsh", "ufl", "basix", "sksparse"])
from adr_inverse.cli import main
main()
"""


@pytest.mark.parametrize("name", TOTALS)
def test_examples_find_their_sources(tmp_path, name):
    case = api.new(tmp_path, name)
    readings = api.check(case).sizes["readings"]
    results = api.run(api.Case.load(case).replace({"readings.accuracy": 0}), tmp_path / "out")
    for source, truth in TOTALS[name].items():
        total = results.total(source)
        assert abs(total["mean"] - truth) < 3 * total["sd"] < 0.15 * truth
    assert [text for text in results.warnings if not re.search("empty readings", text)] == []
    assert len(api.simulate(case, tmp_path / "made").readings) == len(api.export(case).source_map) == readings
    made = api.Case.load(case).replace({"readings.path": "made/readings.csv"})
    assert api.check(made).sizes["readings"] == readings


def test_the_aquifer_has_a_design():
    assert api.place_sensors(EXAMPLES / "aquifer").sensors["sensor"].nunique() == 2


def test_scripts_on_two_ranks(tmp_path):
    for script in ("run_case.py", "export_maps.py"):
        done = launch(ROOT / "scripts" / script, EXAMPLES / "aquifer", tmp_path, ranks=2)
        assert done.returncode == 0, done.stderr
    serial = api.run(EXAMPLES / "aquifer", maps=api.Maps.load(tmp_path / "maps.npz"))
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "sources.csv")["mean"], serial.sources["mean"], atol=1e-6
    )


def test_inference_loads_no_pde_stack():
    done = launch("-c", "import sys, adr_inverse, adr_inverse.bayes; print(*sys.modules)")
    loaded = {name.split(".")[0] for name in done.stdout.split()}
    assert "adr_inverse" in loaded
    assert not loaded & {"dolfinx", "gmsh", "matplotlib", "mpi4py", "petsc4py"}


def test_with_pip_alone(tmp_path):
    case, env = api.new(tmp_path), {"ADR_INVERSE_CACHE": str(tmp_path / "cache")}
    done = launch("-c", PIP_ALONE, "run", case, "--out", tmp_path / "out", env=env)
    assert done.returncode == 1
    assert re.match(r"error: .*DOLFINx.*environment\.yml", done.stderr.splitlines()[-1])
    api.export(case, tmp_path)
    case.write_text(case.read_text() + '[inference]\nsamples = 100\n[maps]\npath = "maps.npz"\n')
    done = launch("-c", PIP_ALONE, "run", case, "--out", tmp_path / "out", env=env)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out" / "report.html").exists()


def test_pip_alone_under_mpirun_says_once_what_is_missing(tmp_path):
    done = launch("-c", PIP_ALONE, "check", api.new(tmp_path), ranks=2)
    assert done.returncode != 0
    assert re.fullmatch(r"error: .*without mpirun.*mpi4py.*environment\.yml.*\n", done.stderr)


def test_a_wheel_of_the_dockerfiles_sources_runs_an_example(tmp_path):
    for line in re.findall(r"^COPY \S+ (.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        for name in line.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copyfile)(ROOT / name, tmp_path / name)
    assert launch("-m", "hatchling", "build", "-t", "wheel", cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "empty").mkdir()
    script = "import adr_inverse as api; api.run(api.new('.', 'aquifer'), 'out'); print(api.__file__)"
    done = launch("-c", script, cwd=tmp_path / "empty", env={"PYTHONPATH": str(tmp_path / "site")})
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
