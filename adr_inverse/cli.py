"""The command line: each command is one call of the Python API."""

import atexit
import gc
import logging
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from cyclopts import App, CycloptsError

import adr_inverse as api

from .errors import InputError, SolverError
from .parallel import Team, launched_rank
from .progress import log

app = App(
    name="adr-inverse",
    version=api.__version__,
    help="Infer what was released into a flow, and when, from sensor readings.",
)


def _say(*lines: Any) -> None:
    if Team().rank == 0:
        print(*lines, sep="\n", flush=True)


def _warn(warnings: list[str]) -> list[str]:
    return [f"warning: {sentence}" for sentence in warnings]


def _interval(row: dict[Any, Any]) -> str:
    unit = f" {row['unit']}" if isinstance(row.get("unit"), str) and row["unit"] else ""
    digits = 9 if unit == " degree" else 5
    return f"{row['mean']:.{digits}g}{unit} (95%: {row['lower']:.{digits}g} to {row['upper']:.{digits}g})"


@app.command
def new(folder: Path, /, *, example: str | None = None) -> None:
    """Write a case that runs as it stands. Examples: stream, gaining, aquifer, wellfield, gas, room,
    study."""
    case = api.new(folder) if example is None else api.new(folder, example)
    _say(f"Wrote {case}. Run it with: adr-inverse run {case} --out {folder / 'out'}")


@app.command
def check(case: Path, /) -> None:
    """Validate all input, and print what was understood and the memory and time expected."""
    _say(api.check(case))


@app.command
def simulate(case: Path, /, *, out: Path) -> None:
    """Make readings and fields from the case's true values."""
    _say(*_warn(api.simulate(case, out).warnings), f"Wrote {out / 'readings.csv'}")


@app.command
def export(case: Path, /, *, out: Path) -> None:
    """Write the maps from the sources and the initial state to the readings."""
    api.export(case, out)
    _say(f"Wrote {out / 'maps.npz'}")


@app.command
def run(case: Path, /, *, out: Path) -> None:
    """Infer the sources, and write the tables and the report."""
    results = api.run(case, out)
    answers, rates = [], {row["source"]: row for row in results.rates.to_dict("records")}
    for row in results.totals.to_dict("records"):
        found = "no sensor sees it"
        if row["period"]:
            period = " to ".join(map(results.clock.label, row["period"]))
            found = f"{_interval(row)} from {period}"
            found += f"; chance of a release {row['probability']:.0%}" * (row["probability"] >= 0)
        answers.append(f"total of {row['source']} ({row['method']}): {found}")
        if row["period"] and (rate := rates.pop(row["source"], None)):
            answers.append(f"  its mean rate while on: {_interval(rate)}")
    if results.found is not None and results.count is not None:
        chances = ", ".join(f"{count}: {own:.0%}" for count, own in enumerate(results.count) if own >= 0.005)
        answers.append(f"sources in the search's box: {chances}")
        for row in results.found.to_dict("records"):
            keys = ("longitude", "latitude") if "longitude" in row else "xyz"
            place = ", ".join(
                f"{key} = {row[key]:.{9 if abs(row[key]) > 1e3 or key not in 'xyz' else 4}g}"
                for key in keys
                if key in row
            )
            answers.append(f"{row['source']} is at {place}")
    answers += [f"{row['key']}: {_interval(row)}" for row in results.parameters.to_dict("records")]
    _say(*_warn(results.warnings), *answers, f"Open {out / 'report.html'}")


@app.command
def design(case: Path, /, *, out: Path) -> None:
    """Choose sensor sites among candidates."""
    layout = api.place_sensors(case, out)
    _say(*_warn(layout.warnings), layout.sensors.to_string(index=False), f"Open {out / 'report.html'}")


@app.command
def study(*, out: Path) -> None:
    """Run the paper's study and draw its figures."""
    _say(api.study(out).signals.to_string(index=False), f"Open {out / 'index.html'}")


def _fail(message: object, status: int) -> NoReturn:
    if Team().rank == 0:
        print(f"error: {message}", file=sys.stderr, flush=True)
    sys.exit(status)


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends half a second collecting the libraries' objects
    verbose = "--verbose" in sys.argv[1:]
    try:
        team = Team()
    except SolverError as error:
        # The other ranks wait, or the launcher might end the first before its message is out.
        if launched_rank():
            time.sleep(1)
        else:
            print(f"error: {error}", file=sys.stderr, flush=True)
        sys.exit(1)
    if team.rank == 0:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.DEBUG if verbose else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, bound, _ = app.parse_args(
            [word for word in sys.argv[1:] if word != "--verbose"], print_error=False, exit_on_error=False
        )
        command(*bound.args, **bound.kwargs)
    except (InputError, CycloptsError) as error:
        _fail(error, 2)
    except KeyboardInterrupt:
        _fail("interrupted. Earlier results are untouched.", 1)
    except MemoryError:
        _fail("out of memory. Use a coarser mesh, fewer steps or fewer readings.", 1)
    except Exception as error:
        log.debug("Traceback", exc_info=True)
        _fail(
            error if isinstance(error, SolverError | OSError) else f"{error!r}. Add --verbose to see where.",
            1,
        )
