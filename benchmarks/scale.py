"""Source inversion with an unknown initial state on large meshes, on two ranks, and as each size grows."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from channel import channel
from measure import Usage, python, row, table

# The time inside `run` leaves out Python's start and most imports, which would hide a growth rate.
RUN = """
import time, adr_inverse.assembly.discretisation
run, start = api.run, time.perf_counter()
results = run(argv[0])
print(time.perf_counter() - start, len(results.scene.mesh.points), results.methods["error"].iloc[0])
"""
INTERPRETERS = [sys.executable]
BASE = {"vertices": 10_000, "steps": 100, "sensors": 8, "times": 50}


def run(ranks: int = 1, interpreter: str = sys.executable, **sizes: Any) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        return python(RUN, channel(Path(folder), **sizes), ranks=ranks, interpreter=interpreter)


def inside(usage: Usage) -> float:
    return float(usage.last_line.split()[0])


def large(share: float, dimension: int, vertices: int) -> None:
    table(
        f"{dimension}D: 16 sensors, 1,000 steps, 1,600 readings",
        ["Vertices", "Seconds", "CPU seconds", "Peak MB", "Relative error of the history"],
    )
    for own in INTERPRETERS:
        run(1, own, vertices=2000, dimension=dimension)  # compiles the forms
        usage = run(1, own, vertices=int(share * vertices), dimension=dimension, steps=1000, times=100)
        _, count, error = map(float, usage.last_line.split())
        row(count, usage.seconds, usage.cpu_seconds, usage.megabytes, error)


def ranks(share: float) -> None:
    table(
        "Two ranks against one",
        ["Vertices", "One rank, s", "Two ranks, s", "Speed-up", "MB, one", "MB, each of two"],
    )
    sampled = {"sources.leak.prior": None}
    for vertices, changes in ((2000, {}), (2000, sampled), (int(share * 250_000), {})):
        run(2, vertices=2000, changes=changes)  # compiles
        one, two = (run(count, vertices=vertices, changes=changes) for count in (1, 2))
        count = f"{int(one.last_line.split()[1]):,}" + ", sampled" * bool(changes)
        row(count, one.seconds, two.seconds, one.seconds / two.seconds, one.megabytes, two.megabytes)


def growth(share: float) -> None:
    sizes = BASE | {"vertices": int(share * BASE["vertices"])}
    table(
        "Ten times each size, from " + ", ".join(f"{size:,} {name}" for name, size in sizes.items()),
        ["Ten times the", "Seconds in `run`", "Time ratio", "Peak MB", "Memory ratio"],
    )
    base = run(**sizes)
    row("(base)", inside(base), 1.0, base.megabytes, 1.0)
    for name, size in sizes.items():
        usage = run(**sizes | {name: 10 * size})
        label = "readings per sensor" if name == "times" else name
        row(
            label,
            inside(usage),
            inside(usage) / inside(base),
            usage.megabytes,
            usage.megabytes / base.megabytes,
        )


PARTS = {
    "growth": growth,
    "ranks": ranks,
    "2d": lambda share: large(share, 2, 1_000_000),
    "3d": lambda share: large(share, 3, 200_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="all, if none is named")
    parser.add_argument("--share", type=float, default=1.0, help="of the vertices, for a quick trial")
    parser.add_argument("--beside", nargs="*", default=[], help="Pythons with other versions, for 2d and 3d")
    arguments = parser.parse_args()
    INTERPRETERS.extend(arguments.beside)
    for vertices in (200, 2000):  # compiles the forms, with and without upwinding
        run(vertices=vertices)
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.share)


if __name__ == "__main__":
    main()
