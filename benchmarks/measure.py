"""Time whole processes, and print the figures as a Markdown table."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Compiled forms stay here between runs. Cached results are removed before each measurement.
CACHE = Path(tempfile.gettempdir()) / f"adr-inverse-benchmarks-{os.getuid()}"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Failed(Exception):
    """A measured process ended with an error."""


@dataclass(frozen=True)
class Usage:
    """`megabytes` is the peak of the largest process. `last_line` is of its standard output."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    last_line: str


def measure(*words: Any, ranks: int = 1, keep_results: bool = False) -> Usage:
    for entry in () if keep_results else CACHE.glob("*.npz"):
        entry.unlink()
    line = [*(["mpirun", "-n", str(ranks)] if ranks > 1 else []), *map(str, words)]
    environment = os.environ | ONE_THREAD | {"ADR_INVERSE_CACHE": str(CACHE)}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(line, env=environment, stdout=output, stderr=errors)
        _, process.returncode, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        stream = errors if process.returncode else output
        stream.seek(0)
        last_line = stream.read().strip().rpartition("\n")[2]
    if process.returncode:
        raise Failed(last_line or f"wait status {process.returncode}")
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, last_line)


def command(*words: Any, **options: Any) -> Usage:
    """Measure `adr-inverse` with these arguments."""
    return measure(sys.executable, "-m", "adr_inverse", *words, **options)


def python(code: str, *arguments: Any, interpreter: str = sys.executable, **options: Any) -> Usage:
    """Measure `code`, which finds the package as `api` and its `arguments` as `argv`."""
    start = "import sys, adr_inverse as api; argv = sys.argv[1:]\n"
    return measure(interpreter, "-P", "-c", start + code, *arguments, **options)


def write_case(folder: Path, tables: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    # With these separators, JSON without nulls is an inline table of TOML.
    lines = [
        f"{name} = {json.dumps(table, separators=(', ', ' = '), default=str)}"
        for name, table in tables.items()
    ]
    (folder / "case.toml").write_text("\n".join(lines))
    return folder / "case.toml"


def row(*cells: Any) -> None:
    shown = [f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}" for cell in cells if isinstance(cell, float)]
    print(
        "|",
        " | ".join(shown.pop(0) if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def table(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))
