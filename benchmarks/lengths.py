"""Time `run` on a year of one-minute readings from five sensors, on a tenth of that, and on other long
records.

Usage: python benchmarks/lengths.py [SEED]. The records are those of validation/long_records.py.
"""

import json
import sys
import tempfile
from pathlib import Path

from measure import command, row, table, write_case

sys.path.insert(0, str(Path(__file__).parent.parent / "validation"))
import long_records

# The kind, the days, the minutes between readings, whether the steps are stated, and the ranks.
RECORDS = [
    ("spills", 36, 1, True, 1),
    ("spills", 365, 1, True, 1),
    ("spills", 365, 1, True, 2),
    ("working days", 36, 1, True, 1),
    ("lasting", 36, 1, True, 1),
    ("spills", 15, 5, True, 1),
    ("spills", 15, 5, False, 1),
]


def time_record(
    folder: Path, seed: int, kind: str, days: int, minutes: int, stated: bool, ranks: int
) -> list:
    tables, made = long_records.physics(days), long_records.record(kind, days, seed)
    tables["sensors"]["path"].to_csv(folder / "sensors.csv", index=False)
    made.readings[::minutes].to_csv(folder / "readings.csv", index=False)
    tables |= {"sensors": {"path": "sensors.csv"}, "readings": {"path": "readings.csv"}}
    tables["time"] = tables["time"] if stated else {"end": 24 * days}
    used = command("run", write_case(folder, tables), "--out", folder / "out", ranks=ranks)
    total = json.loads((folder / "out" / "summary.json").read_text())["totals"]["s"]["mean"]
    return [used.seconds, used.megabytes, total / (made.history.sum() / 60)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        seed = int([*sys.argv, 0][1])
        time_record(Path(name), seed, "spills", 18, 20, True, 1)  # compiles
        columns = [
            "Release",
            "Days",
            "Minutes apart",
            "Hourly steps",
            "Ranks",
            "Seconds",
            "Peak MB",
            "Total over true",
        ]
        table("Whole commands on one thread each.", columns)
        for record in RECORDS:
            row(*record, *time_record(Path(name), seed, *record))
