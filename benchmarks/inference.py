"""Time the default model on the reach of validation/records.py, and on any cases that are named.

Usage: python benchmarks/inference.py [CASE ...]
"""

import sys
import tempfile
from pathlib import Path

from measure import command, python, row, table, write_case

sys.path.insert(0, str(Path(__file__).parent.parent / "validation"))
import records

RUN = """
results = api.run(argv[0])
failed = any("not converged" in text for text in results.warnings)
print(f"{results.diagnostics['draws']} draws{', not converged' * failed}")
"""


def reach(folder: Path, flaw: str, seed: int) -> Path:
    tables = records.physics("reach")
    tables["sensors"]["path"].to_csv(folder / "sensors.csv", index=False)
    records.record("reach", flaw, seed).readings.to_csv(folder / "readings.csv", index=False)
    return write_case(
        folder, tables | {"sensors": {"path": "sensors.csv"}, "readings": {"path": "readings.csv"}}
    )


def time_case(name: str, case: Path, folder: Path) -> None:
    ours, line = python(RUN, case), command("run", case, "--out", folder / "out")
    row(name, ours.seconds, line.seconds, line.megabytes, ours.last_line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python(RUN, reach(folder, "none", 0))  # compiles
        table("Whole processes on one thread.", ["Case", "Python, s", "Command, s", "Peak MB", "Note"])
        for flaw, seed in (("none", 1), ("none", 2), ("spikes", 1), ("wrong v and D", 1), ("rough", 1)):
            time_case(f"the reach, {flaw}", reach(folder, flaw, seed), folder)
        for case in map(Path, sys.argv[1:]):
            time_case(case.name, case, folder)
