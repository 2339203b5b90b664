import contextlib
import shutil
import sqlite3
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from sweep_problems import SARSA, Corridor, assert_same_bits, ctrl_c_at, output_of, python, recut

import jaxtd as td


def sweep(**changes):
    call = {"env": Corridor(), "agent": SARSA, "episodes": 20_000, "runs": 12, **changes}
    return td.sweep(**call)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("finished") / "checkpoint"
    sweep(checkpoint=path)
    return path


@pytest.fixture
def path(finished, tmp_path):
    return Path(shutil.copy(finished, tmp_path))


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def assert_refused(path, message, **changes):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        sweep(checkpoint=path, **changes)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("engine", ["kernel", "xla"])
@pytest.mark.parametrize("changes", [{}, {"reduce": True}, {"episodes": None, "steps": 12_000}])
def test_ctrl_c_inside_a_run_loses_nothing(engine, changes, tmp_path, monkeypatch):
    path, changes = tmp_path / "checkpoint", {"engine": engine, **changes}
    expected = sweep(**changes)
    recut(monkeypatch, batch_runs=20, on_advance=ctrl_c_at(2))
    with pytest.raises(KeyboardInterrupt):
        sweep(checkpoint=path, **changes)
    assert execute(path, "SELECT block FROM pieces WHERE kind = 2") == [(0,)]

    monkeypatch.undo()
    resumed = []
    run_block = td.sweeps.driver.run_block

    def watch(request, block, saved, *rest, **options):
        resumed.append(saved is not None)
        return run_block(request, block, saved, *rest, **options)

    monkeypatch.setattr(td.sweeps.driver, "run_block", watch)
    assert_same_bits(sweep(checkpoint=path, **changes), expected)
    assert sorted(resumed) == [False, True]


def test_a_finished_checkpoint_runs_nothing(path, monkeypatch):
    expected = sweep()
    recut(monkeypatch, on_advance=lambda: 1 / 0)
    assert sweep(checkpoint=path).identical(expected)


def test_a_full_disk_is_an_error_that_can_be_resumed(tmp_path, monkeypatch):
    path, connect = tmp_path / "checkpoint", sqlite3.connect

    def small_disk(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA max_page_count = 100")
        return db

    recut(monkeypatch)
    monkeypatch.setattr(sqlite3, "connect", small_disk)
    with pytest.raises(td.SweepError, match="cannot write.*disk is full"):
        sweep(checkpoint=path)
    monkeypatch.undo()
    assert_same_bits(sweep(checkpoint=path), sweep())


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"seed": 1}, "seed"),
        ({"runs": range(1, 13)}, "runs"),
        ({"episodes": 20_001}, "budget"),
        ({"reduce": True}, "reduce"),
        ({"env": Corridor(slip=0.2)}, "field values"),
        ({"agent": td.Sarsa(alpha=td.vary([0.25, 0.5, 0.9]))}, "grid"),
    ],
)
def test_another_sweep_is_refused(path, changes, part):
    assert_refused(path, f"different sweep, which differs in: {part}", **changes)


def test_edited_code_is_noticed(path):
    class Edited(Corridor):
        def step(self, state, action, key):
            return super().step(state, action, key)._replace(reward=-2.0)

    assert_refused(path, "differs in: code", env=Edited())


def test_an_edit_to_a_large_constant_is_noticed(tmp_path):
    def corridor_paying(rewards):
        class Paying(Corridor):
            def step(self, state, action, key):
                return super().step(state, action, key)._replace(reward=jnp.asarray(rewards)[state])

        return Paying()

    path, rewards = tmp_path / "checkpoint", -np.arange(1, 5000, dtype=np.float32)
    first = sweep(env=corridor_paying(rewards), checkpoint=path)
    assert_same_bits(sweep(env=corridor_paying(rewards.copy()), checkpoint=path), first)
    assert_refused(path, "differs in: code", env=corridor_paying(rewards - (rewards == -4)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"my thesis",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9000] + bytes([data[-9000] ^ 1]) + data[-8999:],
        lambda data: data[:100] + bytes(len(data) - 100),
    ],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(path, "damaged")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("DELETE FROM pieces WHERE kind = 0 AND page = 1", "records are missing"),
        ("PRAGMA user_version = 2", "format 2"),
        ("PRAGMA application_id = 0", "not a jaxtd checkpoint"),
    ],
)
def test_an_altered_database_is_refused(path, statement, message):
    execute(path, statement)
    assert_refused(path, message)


def test_a_checkpoint_in_use_is_refused(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN EXCLUSIVE")
        with pytest.raises(ValueError, match="in use"):
            sweep(checkpoint=path)


def test_kills_at_random_moments():
    script = Path(__file__).parents[2] / "scripts" / "check_resume.py"
    run_script = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    process = python(run_script, "--kills", 3, "--episodes", 5000)
    output = output_of(process)
    assert process.returncode == 0 and "3 kills" in output, output
