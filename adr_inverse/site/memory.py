"""The memory that this job may use."""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    """The least of the machine's memory and the limits set by the shell, a container or a scheduler."""
    machine, shell = psutil.virtual_memory().total, resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limit for limit in (machine, shell, *_cgroup_limits(), *_slurm_limits()) if limit > 0)


def _cgroup_limits() -> Iterator[int]:
    """A limit holds for every group below it, and Slurm starts a task several levels under its job."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # a level that is not mounted, or "max"
                yield int((CGROUP_ROOT / controllers / level / name).read_text())


def _slurm_limits() -> Iterator[int]:
    """What the job asked for on this node, which Slurm may enforce without a cgroup."""
    with contextlib.suppress(KeyError, ValueError):
        yield int(os.environ["SLURM_MEM_PER_NODE"]) << 20
    with contextlib.suppress(KeyError, ValueError):
        yield int(os.environ["SLURM_MEM_PER_CPU"]) * int(os.environ["SLURM_CPUS_ON_NODE"]) << 20
