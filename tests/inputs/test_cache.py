"""What repeats PDE work, and what must."""

import logging
import uuid

import numpy as np
import pytest

from adr_inverse import Case, cache, export, new, run
from adr_inverse.meshing.box import mesh_box
from adr_inverse.meshing.files import write_vtu

PDE_STAGES = ("Solving", "Computing", "Carrying", "Estimating the disc")


@pytest.fixture
def unseen(monkeypatch):
    """Keys that no earlier test has stored anything under."""
    salt = uuid.uuid4().bytes
    monkeypatch.setattr(cache, "_code_hash", lambda: salt)


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("ADR_INVERSE_CACHE", str(tmp_path))


def test_priors_noise_and_values_repeat_no_pde_work(tmp_path, caplog, unseen):
    stated = {
        "sources.spill.prior": {"sd": 9, "length": 600},
        "initial.prior": {"mean": 12, "sd": 1},
        "readings.noise_sd": 0.3,
    }
    case = Case.load(new(tmp_path)).replace(stated)

    def work(changes):
        caplog.clear()
        with caplog.at_level(logging.INFO, "adr_inverse"):
            total = run(case.replace(changes)).total("spill")["sd"]
        return total, [line for line in caplog.messages if line.startswith(PDE_STAGES)]

    first, stages = work({})
    assert stages
    assert work({}) == (first, [])
    for changes in ({"sources.spill.prior.sd": 2}, {"initial.prior.sd": 5}, {"readings.noise_sd": 3}):
        total, stages = work(changes)
        assert (total != first, stages) == (True, [])
    unstated = {"sources.spill.prior": None, "inference.samples": 100}
    assert work(unstated)[1]  # the variants of the transport
    assert work(unstated | {"inference.seed": 1})[1] == []
    logger = tmp_path / "logger.csv"
    logger.write_text(logger.read_text().replace(",12.", ",13."))
    assert work({})[1] == []


def test_a_changed_file_or_key_meets_no_stale_result(tmp_path, unseen):
    def save_mesh(cell_size):
        write_vtu(tmp_path / "m.vtu", mesh_box(np.array([[0.0], [10]]), np.zeros((0, 2, 1)), cell_size), {})

    save_mesh(0.5)
    (tmp_path / "v.csv").write_text("x,vx\n0,1\n10,1")
    (tmp_path / "s.csv").write_text("sensor,x\na,5")
    case = Case(
        domain={"mesh": tmp_path / "m.vtu"},
        flow={"kind": "file", "path": tmp_path / "v.csv"},
        transport={"diffusivity": 1},
        time={"end": 8, "steps": 8},
        sources={"leak": {"centre": [2]}},
        sensors={"path": tmp_path / "s.csv", "times": [4, 8]},
    )

    def content(case):
        maps = export(case)
        return np.column_stack([maps.source_map, maps.offset, maps.level, np.sum(maps.error_factor**2, 1)])

    before = content(case)
    for change in (
        lambda: save_mesh(0.25),
        lambda: (tmp_path / "v.csv").write_text("x,vx\n0,2\n10,2"),
        lambda: (tmp_path / "s.csv").write_text("sensor,x\na,6"),
        {"flow.scale": 0.5},
        {"sensors.window": 1},
        {"sensors.times": [3, 8]},
        {"transport.decay": 0.1},
        {"boundaries.left.value": 1},
        {"boundaries.left.value": 2},
        {"sources.leak.centre": [3]},
        {"initial.prior.length": 0.5},
        {"time.end": 9},
        {"time.scheme": "implicit-euler"},
    ):
        if callable(change):
            change()
        else:
            case = case.replace(change)
        after = content(case)
        assert np.abs(after - before).max() > 1e-5, change
        np.testing.assert_allclose(after, content(case.replace({"solver.cache": False})), atol=1e-6)
        before = after


def test_a_damaged_entry_is_missing_or_right(empty):
    values = np.arange(2000.0)
    cache.store("key", {"values": values})
    path = cache.folder() / "key.npz"
    whole = path.read_bytes()
    damaged = [b"", whole[:-30], whole.replace(b"(2000,)", b"(1000,)")]
    for at in (*range(200), 9000, *range(len(whole) - 80, len(whole))):
        damaged.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        stored = cache.load("key")
        assert stored is None or np.array_equal(stored["values"], values)


def test_the_least_used_entries_make_room(monkeypatch, empty):
    monkeypatch.setattr(cache, "LARGEST_TOTAL", 20_000)
    for key in "abcd":
        cache.store(key, {"values": np.zeros(1000)})
    assert len(list(cache.folder().glob("*.npz"))) == 2
