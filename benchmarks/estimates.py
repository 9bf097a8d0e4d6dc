"""The memory and the time that `check` expects, beside those of `run`.

Usage: python benchmarks/estimates.py [CASE ...], for the examples and some channels if no case is named.
"""

import sys
import tempfile
from pathlib import Path

from changing_flows import minutes, uncertain
from channel import channel
from measure import command, python, row, table

CHECK = "found = api.check(argv[0]); print(found.seconds, found.memory_bytes / 2**20)"
EXAMPLES = Path(__file__).parent.parent / "adr_inverse" / "examples"
CHANNELS = {
    "50,000 vertices": {"vertices": 50_000},
    "80 sensors": {"vertices": 10_000, "sensors": 80},
    "2,000 steps": {"vertices": 2000, "steps": 2000},
    "20,000 vertices in 3D": {"vertices": 20_000, "dimension": 3},
}


def cases(folder: Path) -> dict[str, Path]:
    found = {path.parent.name: path for path in sorted(EXAMPLES.glob("*/case.toml"))}
    found |= {name: channel(folder / str(at), **sizes) for at, (name, sizes) in enumerate(CHANNELS.items())}
    return found | {"a wind log": uncertain(folder / "log"), "a wind log in 3D": minutes(folder / "minutes")}


if __name__ == "__main__":
    table(
        "Whole commands on one thread.",
        ["Case", "Seconds", "Expected", "Ratio", "Peak MB", "Expected", "Ratio"],
    )
    with tempfile.TemporaryDirectory() as name:
        for label, case in ({own: Path(own) for own in sys.argv[1:]} or cases(Path(name))).items():
            seconds, megabytes = map(float, python(CHECK, case).last_line.split())
            used = command("run", case, "--out", Path(name) / "out")
            row(
                label,
                used.seconds,
                seconds,
                seconds / used.seconds,
                used.megabytes,
                megabytes,
                megabytes / used.megabytes,
            )
