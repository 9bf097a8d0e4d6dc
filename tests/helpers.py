"""Cases and commands that several test files use."""

import os
import subprocess
import sys

from adr_inverse import Case
from adr_inverse.workflow.new import EXAMPLES


def study_case(changes=None):
    return Case.load(EXAMPLES / "study").replace(changes or {})


def launch(*words, ranks=1, cwd=None, env=None, timeout=200):
    """Run Python with these arguments in a process of its own, under mpirun for several ranks."""
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    line = [*launcher, sys.executable, *map(str, words)]
    return subprocess.run(
        line, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=timeout
    )


def command(*words, **options):
    """Run `adr-inverse` with these arguments."""
    return launch("-m", "adr_inverse", *words, **options)
