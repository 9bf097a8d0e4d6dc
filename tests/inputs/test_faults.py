"""A job that fails ends with a message, leaves earlier results whole, and does not harm the next one."""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import meshio
import numpy as np
import pytest
from helpers import command, launch

from adr_inverse import Case, InputError, new, run, simulate
from adr_inverse.parallel import Team
from adr_inverse.workflow.output import Output

# The command line, sending itself a signal as a stage begins or as the first result file is swapped in.
SIGNALLED = """
import logging, os, sys
from adr_inverse.cli import main
number, moment = int(sys.argv.pop(1)), sys.argv.pop(1)
def send(text):
    if moment in str(text):
        os.kill(os.getpid(), number)
    return True
logging.getLogger("adr_inverse").addFilter(lambda record: send(record.getMessage()))
sys.addaudithook(lambda event, arguments: event in ("open", "os.rename") and send(f"{event} {arguments[0]}"))
main()
"""


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".adr-inverse" not in str(path))
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A case and its results, and another case that would give different ones."""
    home = tmp_path_factory.mktemp("faults")
    case, stated = new(home), "[initial]\nknown = 12\n[sources.spill.prior]\nsd = 20\nlength = 300\n"
    case.write_text(case.read_text() + "noise_sd = 0.3\nbackground = 0\n" + stated)
    run(case, home / "out")
    text = case.read_text().replace("noise_sd = 0.3", "noise_sd = 0.35")
    (home / "other.toml").write_text(text + "[solver]\ncache = false\n")
    return home / "other.toml", home / "out"


@pytest.mark.parametrize(
    ("number", "moment"),
    [
        (signal.SIGINT, "Computing the sources"),
        (signal.SIGTERM, "Conditioning"),
        (signal.SIGINT, "/summary.json"),
        (signal.SIGKILL, "/summary.json"),
    ],
)
def test_signals_leave_earlier_results(finished, number, moment):
    case, out = finished
    before = contents(out)
    done = launch("-c", SIGNALLED, int(number), moment, "run", case, "--out", out)
    if number == signal.SIGKILL:
        assert done.returncode == -number
    else:
        assert (done.returncode, done.stderr.splitlines()[-1][:18]) == (1, "error: interrupted")
    assert contents(out) == before
    if number == signal.SIGKILL:
        run(case.with_name("case.toml"), out)
        assert not list(out.glob(".adr-inverse-draft*"))


def write_all(text, names="abc"):
    return lambda folder: [(folder / f"{name}.csv").write_text(text) for name in names]


def output(folder, spared=()):
    return Output(folder, ["a.csv", "b.csv", "c.csv"], [], Team(), spared)


def test_ctrl_c_waits_until_every_file_is_swapped(tmp_path, monkeypatch):
    output(tmp_path).write(write_all("old"))
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        output(tmp_path).write(write_all("new"))
    assert list(contents(tmp_path).values()) == [b"new"] * 3


@pytest.mark.parametrize("room", [5000, 60000])  # reached in sources.csv, and in posterior.nc
def test_a_full_disk(finished, room):
    """A limit on the size of files makes writes fail part of the way, as a full disk does."""
    case, out = finished
    before = contents(out)
    limited = (
        "import mpi4py.MPI, resource as r, adr_inverse.cli as c\n"
        f"r.setrlimit(r.RLIMIT_FSIZE, ({room}, {room})); c.main()"
    )
    done = launch("-c", limited, "run", case.with_name("case.toml"), "--out", out)
    assert done.returncode == 1
    assert "could not be written" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert contents(out) == before


def test_a_full_cache_is_no_error(finished, monkeypatch):
    def full(*arguments, **keys):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    assert len(simulate(Case.load(finished[0]).replace({"solver.cache": True, "flow.scale": 1.01})).readings)


@pytest.mark.mpi
def test_an_unwritable_folder_is_refused(folder):
    case = new(folder)
    with pytest.raises(InputError, match=r"cannot be written.*--out"):
        run(case, case / "out")
    (folder / "out" / "report.html").mkdir(parents=True, exist_ok=True)
    with pytest.raises(InputError, match=r"report\.html: is in the way"):
        run(case, folder / "out")


def test_two_jobs_into_one_folder_never_mix(tmp_path):
    def job(text):
        output(tmp_path).write(
            lambda folder: [(write_all(text, name)(folder), time.sleep(0.02)) for name in "abc"]
        )

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job, "xyz"))
    assert list(contents(tmp_path).values()) in ([text] * 3 for text in (b"x", b"y", b"z"))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_results_are_written_where_there_are_no_locks(tmp_path, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    running, killed = (tmp_path / f".adr-inverse-draft-{name}" for name in ("running", "killed"))
    running.mkdir()
    killed.mkdir()
    os.utime(killed, (0, 0))
    output(tmp_path).write(write_all("new"))
    assert list(contents(tmp_path).values()) == [b"new"] * 3
    assert list(tmp_path.glob(".adr-inverse-draft*")) == [running]


def test_a_whole_run_on_two_ranks_needs_no_locks(finished, tmp_path):
    script = """
import fcntl, adr_inverse.cli
def refuse(*arguments):
    raise OSError(524, "Unknown error")
fcntl.flock = refuse
adr_inverse.cli.main()
"""
    words = "run", finished[0].with_name("case.toml"), "--out", tmp_path / "out"
    done = launch("-c", script, *words, ranks=2, env={"ADR_INVERSE_CACHE": str(tmp_path / "cache")})
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path / "out").keys() == contents(finished[1]).keys()


def test_only_a_jobs_own_stale_files_are_removed(tmp_path):
    (tmp_path / "c.csv").write_text("mine")
    output(tmp_path, ["c.csv"]).write(write_all("old", "ab"))
    output(tmp_path, ["b.csv", "c.csv"]).write(write_all("new", "a"))
    assert {str(path): text for path, text in contents(tmp_path).items()} == {
        "a.csv": b"new",
        "c.csv": b"mine",
    }


def test_no_output_overwrites_an_input(tmp_path):
    case = Case.load(new(tmp_path, "room"))
    (tmp_path / "link").symlink_to(tmp_path)
    for out in (tmp_path, tmp_path / "link"):
        with pytest.raises(InputError, match=r"readings\.csv: this output would overwrite the input"):
            simulate(case, out)
    with pytest.raises(InputError, match="exists already"):
        new(tmp_path)


def test_the_data_file_of_an_xdmf_mesh_is_an_input(tmp_path):
    case = Case.load(new(tmp_path)).replace({"domain": {"mesh": "m.xdmf"}})
    (tmp_path / "fields").mkdir()
    meshio.write(tmp_path / "fields" / "m.xdmf", meshio.Mesh([[0.0, 0], [600, 0]], [("line", [[0, 1]])]))
    (tmp_path / "m.xdmf").write_text(
        (tmp_path / "fields" / "m.xdmf").read_text().replace("m.h5", "fields/m.h5")
    )
    with pytest.raises(InputError, match=r"would overwrite the input .*m\.h5"):
        run(case, tmp_path)


def test_a_failure_on_one_rank_ends_the_job(finished):
    case, out = finished
    script = f"""
import adr_inverse as api
from mpi4py import MPI
from adr_inverse.workflow.model import Model
if MPI.COMM_WORLD.rank:
    Model.sources = lambda *arguments: 1 / 0
api.run({str(case)!r}, {str(out)!r})
"""
    before, done = contents(out), launch("-c", script, ranks=2, timeout=60)
    assert done.returncode == 1
    assert "rank 1 failed: ZeroDivisionError" in done.stderr
    assert contents(out) == before


def test_compiled_forms_survive_a_kill_and_damage(finished, tmp_path):
    words = ["simulate", str(finished[0]), "--out", str(tmp_path / "out")]
    env, forms = {"ADR_INVERSE_CACHE": str(tmp_path / "cache")}, tmp_path / "cache" / "forms"
    line = [sys.executable, "-m", "adr_inverse", *words]
    with subprocess.Popen(line, env=os.environ | env, start_new_session=True) as job:
        while job.poll() is None and not list(forms.glob("*.c")):
            time.sleep(0.005)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
    assert not list(forms.glob("*.seal"))
    assert command(*words, env=env, timeout=100).returncode == 0
    before, library = contents(tmp_path / "out"), min(forms.glob("*.so"))
    library.write_bytes(library.read_bytes()[:3000])
    assert command(*words, env=env, timeout=100).returncode == 0
    assert contents(tmp_path / "out") == before
