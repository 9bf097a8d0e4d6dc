"""Time every feature, small and large, from Python without files and from the command line with them."""

import argparse
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from channel import channel, write_sites
from measure import Failed, command, python, row, table

REPORT = """
import pathlib, time
from adr_inverse.report.files import write_results
results, folder = api.run(argv[0]), pathlib.Path(argv[0]).parent
start = time.perf_counter()
write_results(results, folder)
print(f"writing takes {time.perf_counter() - start:.2f} s")
"""
LIKELIHOOD = """
import time
from adr_inverse.inference.conditional import Conditional
from adr_inverse.workflow.model import Model
spent = {}
def watch(owner, name):
    original, spent[name] = getattr(owner, name), []
    def timed(*arguments, **options):
        start, result = time.perf_counter(), original(*arguments, **options)
        spent[name].append(time.perf_counter() - start)
        return result
    setattr(owner, name, timed)
watch(Conditional, "__init__"), watch(Model, "maps")
table = api.run(argv[0]).parameters
calls = [f"{len(times):,} {what} of {1e3 * sorted(times)[len(times) // 2]:.3g} ms"
         for what, times in zip(["likelihoods", "map builds"], spent.values())]
print(f"{table['ess'].min():.0f} effective samples; median costs: {' and '.join(calls)}")
"""
UNSTATED = {
    "sources.leak.prior": None,
    "initial.prior": None,
    "initial.truth": {"centre": [0.8, 0.5], "width": 0.2, "height": 0.3, "base": 0.2},
}
ONE_UNCERTAIN = {
    "initial": {"known": 0},
    "transport.diffusivity": {"median": 0.025, "factor": 1.5, "truth": 0.02},
}
FOUR_UNCERTAIN = ONE_UNCERTAIN | {
    "flow.velocity": [{"mean": 0.95, "sd": 0.1, "truth": 1.0}, {"mean": 0.02, "sd": 0.05, "truth": 0.0}],
    "transport.decay": {"median": 0.15, "factor": 2.0, "truth": 0.1},
}


@dataclass(frozen=True)
class Feature:
    """`small` and `large` are arguments of `channel`, and may replace the `changes` that both share."""

    job: str = "run"
    changes: dict[str, Any] = field(default_factory=dict)
    small: dict[str, Any] = field(default_factory=lambda: {"vertices": 2000})
    large: dict[str, Any] | None = field(default_factory=lambda: {"vertices": 50_000})
    code: str = ""
    from_readings: bool = False


FEATURES = {
    "study": Feature("study", small={}, large=None),
    "simulate": Feature("simulate"),
    "export": Feature("export"),
    "run": Feature(),
    "estimation": Feature(
        changes=UNSTATED,
        large={"vertices": 10_000, "steps": 200, "sensors": 20, "times": 1000},
        from_readings=True,
    ),
    "nonnegative": Feature(
        changes={"sources.leak.nonnegative": True}, large={"vertices": 10_000, "steps": 400}
    ),
    "projected": Feature(
        changes={"inference.methods": ["projected"]}, large={"vertices": 10_000, "steps": 400}
    ),
    "design": Feature(
        "design",
        {"sensors.path": None, "design.candidates": "candidates.csv"},
        {"vertices": 2000, "candidates": 50, "chosen": 5},
        {"vertices": 10_000, "candidates": 1000, "chosen": 20},
    ),
    "uncertain": Feature(
        changes=ONE_UNCERTAIN, large={"vertices": 10_000, "changes": FOUR_UNCERTAIN}, code=LIKELIHOOD
    ),
    "field": Feature(changes={"initial.infer": True}),
    "report": Feature(code=REPORT),
}


def case_of(feature: Feature, sizes: dict[str, Any], folder: Path) -> Path:
    sizes = {"changes": feature.changes} | sizes
    if feature.job == "design":
        write_sites(folder / "candidates.csv", sizes.pop("candidates"), 2, seed=2)
        sizes["changes"] = sizes["changes"] | {"design.count": sizes.pop("chosen")}
    if feature.from_readings:  # so that the run is told nothing about the noise either
        command("simulate", channel(folder, **sizes), "--out", folder / "measured")
        sizes["changes"] = sizes["changes"] | {"readings": {"path": "measured/readings.csv"}}
    return channel(folder, **sizes)


def time_feature(name: str, sizes: dict[str, Any]) -> None:
    feature = FEATURES[name]
    label = ", ".join(f"{size:,} {key}" for key, size in sizes.items() if key != "changes") or "as published"
    with tempfile.TemporaryDirectory() as folder:
        try:
            case = [case_of(feature, sizes, Path(folder))] if sizes else []
            function = "place_sensors" if feature.job == "design" else feature.job
            ours = python(feature.code or f"api.{function}(*argv)", *case)
            line = command(feature.job, *case, "--out", Path(folder) / "out")
        except Failed as error:
            row(name, label, *["-"] * 5, f"failed: {error}")
            return
    row(
        name,
        label,
        ours.seconds,
        ours.cpu_seconds,
        ours.megabytes,
        line.seconds,
        line.megabytes,
        ours.last_line,
    )


def compile_forms(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for vertices in (200, 2000):  # with and without upwinding
            python("api.run(argv[0])", channel(Path(folder), vertices))
    if "study" in names:
        python("api.study()")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(FEATURES), help="all, if none is named")
    parser.add_argument("--size", choices=["small", "large"], help="both, if not given")
    arguments = parser.parse_args()
    names = arguments.names or list(FEATURES)
    compile_forms(names)
    table(
        "Whole processes on one thread. Unless stated: 100 steps, and 16 sensors read at 50 times.",
        ["Feature", "Size", "Python, s", "CPU, s", "Peak MB", "Command, s", "Peak MB", "Note"],
    )
    for name in names:
        for size in [arguments.size] if arguments.size else ["small", "large"]:
            if (sizes := getattr(FEATURES[name], size)) is not None:
                time_feature(name, sizes)


if __name__ == "__main__":
    main()
