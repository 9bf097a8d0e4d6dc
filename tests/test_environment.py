"""The lists of dependencies agree, `make` finds its tools, and limits on memory are seen."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import study_case
from packaging.requirements import Requirement

from adr_inverse import InputError, check
from adr_inverse.site import memory

ROOT = Path(__file__).parent.parent
LOCK = ROOT / "environment.linux-64.lock.yml"
CONDA_NAMES = {"matplotlib": "matplotlib-base"}
GB = 1 << 30


def entries(path):
    *conda, pip = yaml.safe_load(path.read_text())["dependencies"]
    return conda, pip["pip"]


def test_the_lock_pins_everything_and_meets_the_environment():
    (conda, pip), (wanted, wanted_from_pip) = entries(LOCK), entries(ROOT / "environment.yml")
    assert "/" not in LOCK.read_text()
    locked = {name: (version, build) for name, version, build in (entry.split("=") for entry in conda)}
    locked |= {name: (version, "") for name, version in (entry.split("==") for entry in pip)}
    for entry in wanted + wanted_from_pip:
        requirement, _, build = entry.partition("=*=")
        requirement = Requirement(requirement)
        assert not requirement.specifier or locked[requirement.name][0] in requirement.specifier, entry
        assert re.fullmatch(build.replace("*", ".*") or ".*", locked[requirement.name][1]), entry


def test_the_lock_asks_for_no_recent_processor_or_system():
    text = LOCK.read_text()
    assert not re.search(r"microarch-level=[2-9]|cuda", text)
    assert "sysroot_linux-64=2.28=" in text


def test_pip_and_conda_get_the_same_bounds():
    wanted = entries(ROOT / "environment.yml")[0]
    for entry in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        name, bounds = re.fullmatch(r"([\w-]+)(>=[\d.]+,<[\d.]+)", entry).groups()
        assert CONDA_NAMES.get(name, name) + bounds in wanted


@pytest.mark.parametrize(
    ("tool", "machine", "packages"),
    [("micromamba", "x86_64", LOCK.name), ("conda", "aarch64", "environment.yml"), (None, "x86_64", None)],
)
def test_make_finds_conda_and_the_list_for_the_platform(tmp_path, tool, machine, packages):
    for name in ("Makefile", "environment.yml", "pyproject.toml", LOCK.name):
        shutil.copy(ROOT / name, tmp_path)
    for name in filter(None, ("uname", tool)):
        (tmp_path / name).write_text(f'#!/bin/sh\n[ "$1" = -s ] && echo Linux || echo {machine}\n')
        (tmp_path / name).chmod(0o755)
    line = [shutil.which("make"), "--dry-run", "env"]
    done = subprocess.run(line, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    if tool:
        assert re.search(rf'^"{tmp_path / tool}" env create .* --file {packages}$', done.stdout, re.MULTILINE)
    else:
        assert (done.stdout, "Install micromamba, mamba or conda" in done.stderr) == ("", True)


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """The memory seen on a machine of 64 GB, given its cgroup files and Slurm's variables."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: type("Memory", (), {"total": 64 * GB}))
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)

    def under(settings):
        for name, value in settings.items():
            if name.startswith("SLURM"):
                monkeypatch.setenv(name, str(value))
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"{value}\n")
        return memory.available_bytes()

    return under


@pytest.mark.parametrize(
    ("settings", "gigabytes"),
    [
        ({}, 64),
        ({"own": "0::/", "memory.max": 3 * GB}, 3),
        ({"own": "0::/job_7/step_0/task_0", "job_7/memory.max": 4 * GB, "job_7/step_0/memory.max": "max"}, 4),
        ({"own": "0::/job_7", "job_8/memory.max": GB}, 64),
        (
            {
                "own": "5:cpu:/\n4:memory:/slurm/job_7/step_0",
                "memory/slurm/job_7/memory.limit_in_bytes": 5 * GB,
            },
            5,
        ),
        ({"own": "4:memory:/docker/not-mounted\n0::/", "memory/memory.limit_in_bytes": 6 * GB}, 6),
        ({"own": "4:memory:/", "memory/memory.limit_in_bytes": 2**63 - 4096}, 64),
        ({"SLURM_MEM_PER_NODE": 7168}, 7),
        ({"SLURM_MEM_PER_NODE": 0}, 64),
        ({"SLURM_MEM_PER_CPU": 2048, "SLURM_CPUS_ON_NODE": 4}, 8),
    ],
)
def test_limits_on_memory(limit, settings, gigabytes):
    assert limit(settings) == gigabytes * GB


def test_a_case_beyond_the_jobs_limit_is_refused(limit):
    limit({"SLURM_MEM_PER_NODE": 512})
    with pytest.raises(InputError, match=r"too big for memory.*may use 0\.5"):
        check(study_case({"domain.cell_size": 0.004}))
