import contextlib
import shutil
import sqlite3
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from marks import both_engines
from sweep_problems import (
    SARSA,
    Conveyor,
    Corridor,
    assert_same_bits,
    ctrl_c_at,
    output_of,
    python,
    recut,
)

import jaxtd as td
from jaxtd.runs.memo import Memo
from jaxtd.sweeps.execute.checkpoint import Checkpoint
from jaxtd.sweeps.execute.dispatch import Dispatcher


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


@pytest.mark.routine("kernel|steps")
@both_engines
@pytest.mark.parametrize("changes", [{}, {"reduce": True}, {"episodes": None, "steps": 12_000}])
def test_ctrl_c_inside_a_run_loses_nothing(engine, changes, tmp_path, monkeypatch):
    path, changes = tmp_path / "checkpoint", {"engine": engine, **changes}
    expected = sweep(**changes)
    recut(monkeypatch, batch_runs=20, on_advance=ctrl_c_at(2))
    with pytest.raises(KeyboardInterrupt):
        sweep(checkpoint=path, **changes)
    assert execute(path, "SELECT block FROM parts WHERE kind = 2") == [(0,)]

    monkeypatch.undo()
    resumed = []
    pieces = Dispatcher.pieces

    def watch(dispatcher, gang, stop, saved, snapshots):
        resumed.extend([bool(saved)] * len(gang))
        return pieces(dispatcher, gang, stop, saved, snapshots)

    monkeypatch.setattr(Dispatcher, "pieces", watch)
    assert_same_bits(sweep(checkpoint=path, **changes), expected)
    assert sorted(resumed) == [False, True]


def test_reduced_pages_saved_after_the_last_snapshot_count_once(tmp_path):
    """That is what a kill leaves."""
    path = tmp_path / "checkpoint"
    expected = sweep(checkpoint=path, reduce=True)
    execute(path, "DELETE FROM parts WHERE block >= 0 AND (kind = 1 OR page > 0)")
    assert_same_bits(sweep(checkpoint=path, reduce=True), expected)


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


@pytest.mark.exhaustive
def test_the_same_code_is_known_in_another_process(tmp_path):
    code = """
import sys, jax, jaxtd as td
from examples.blackjack import Blackjack
from sweep_problems import paying
smooth = paying(lambda key: jax.nn.softplus(jax.nn.relu(jax.random.normal(key))))
td.sweep({"a": Blackjack(), "b": smooth}, td.Sarsa(alpha=0.5), episodes=3, checkpoint=sys.argv[1])
"""
    for seed in "12":
        assert output_of(python(code, tmp_path / "checkpoint", PYTHONHASHSEED=seed)) == ""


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
        ("DELETE FROM parts WHERE kind = 0 AND page = 1", "records are missing"),
        ("PRAGMA user_version = 3", "format 3"),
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


def test_a_refused_sweep_leaves_the_first_one_its_lock(path):
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN EXCLUSIVE')"
    with contextlib.closing(Checkpoint(path)):
        for intruder in (lambda: sweep(checkpoint=path), lambda: td.load(path)):
            with pytest.raises(ValueError, match="in use"):
                intruder()
        assert "database is locked" in output_of(python(code, path))


def test_load_opens_a_finished_checkpoint(path):
    before = path.read_bytes()
    assert td.load(path).identical(sweep())
    assert path.read_bytes() == before


SHORT = [
    {"agent": {"a": SARSA, "b": td.Sarsa(alpha=td.vary([0.1]))}, "runs": [9, 4, 2], "episodes": 9},
    {"reduce": True, "episodes": None, "steps": 90, "every": 20, "runs": 60},
    {"episodes": None, "steps": 90},
]


def half_done(path, **changes):
    """Write a checkpoint that lacks its first block, and return the whole result."""
    whole = sweep(checkpoint=path, **changes)
    execute(path, "DELETE FROM parts WHERE block = 0")
    return whole


@pytest.mark.parametrize("changes", SHORT)
def test_load_gives_the_finished_runs_with_their_labels(changes, tmp_path, monkeypatch):
    recut(monkeypatch)
    whole = half_done(tmp_path / "checkpoint", **changes)
    loaded = td.load(tmp_path / "checkpoint").reindex_like(whole)
    assert 0 < loaded.finished.sum() < whole.steps.count()
    assert loaded.q.equals(whole.q.where(loaded.finished))
    assert loaded.attrs == whole.attrs
    if "reduce" in changes:
        assert loaded.reward_count.equals(loaded.finished.sum("run"))


def upgrade(monkeypatch):
    monkeypatch.setattr("jaxtd.sweeps.plan.provenance._source_hash", lambda: "a later jaxtd")
    monkeypatch.setattr("jaxtd.runs.frozen.Frozen.digest", lambda _: b"other code")
    monkeypatch.setattr("jaxtd.runs.programs._by_digest", Memo())


@pytest.mark.parametrize("changes", SHORT)
def test_a_checkpoint_goes_on_after_an_upgrade_that_keeps_the_bits(changes, tmp_path, monkeypatch):
    recut(monkeypatch)
    whole = half_done(tmp_path / "checkpoint", **changes)
    upgrade(monkeypatch)
    assert sweep(checkpoint=tmp_path / "checkpoint", **changes).identical(whole)
    recut(monkeypatch, on_advance=lambda: 1 / 0)
    assert sweep(checkpoint=tmp_path / "checkpoint", **changes).identical(whole)


@pytest.mark.parametrize("changes", SHORT)
def test_an_upgrade_that_changes_the_bits_hands_back_the_runs(changes, tmp_path, monkeypatch):
    path = tmp_path / "checkpoint"
    recut(monkeypatch)
    half_done(path, **changes)
    before = path.read_bytes()
    upgrade(monkeypatch)
    monkeypatch.setattr(td.Sarsa, "next_value", td.QLearning.next_value)
    with pytest.raises(td.SweepError, match="another version.*untouched") as caught:
        sweep(checkpoint=path, **changes)
    assert caught.value.results.identical(td.load(path))
    assert path.read_bytes() == before


def test_an_upgrade_does_not_excuse_a_changed_field(path, monkeypatch):
    upgrade(monkeypatch)
    assert_refused(path, "differs in: field values", env=Corridor(slip=0.1000001))


def test_blocks_under_way_start_again_after_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        recut(patch, batch_runs=20, on_advance=ctrl_c_at(2))
        sweep(checkpoint=tmp_path / "checkpoint")
    upgrade(monkeypatch)
    with pytest.warns(UserWarning, match="1 blocks that were under way start again"):
        assert_same_bits(sweep(checkpoint=tmp_path / "checkpoint"), sweep())


def test_nothing_is_stored_whole_that_sqlite_would_refuse(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint"
    monkeypatch.setattr("jaxtd.sweeps.execute.checkpoint.PART_BYTES", 500)
    whole = sweep(checkpoint=path, episodes=200)
    assert execute(path, "SELECT max(length(data)), max(part) > 2 FROM parts") == [(500, True)]
    assert td.load(path).identical(whole)
    execute(path, "DELETE FROM parts WHERE block = 0 AND kind = 0 AND part = 1")
    assert_refused(path, "records are missing", episodes=200)


def test_a_failed_sweep_goes_on_once_failures_are_marked(tmp_path):
    call = {"env": Conveyor(length=td.vary([3, 20])), "agent": td.TD0(alpha=0.5), "episodes": 2}
    path = tmp_path / "checkpoint"
    with pytest.raises(td.SweepError):
        sweep(checkpoint=path, **call)
    marked = sweep(checkpoint=path, on_failure="mark", **call)
    assert marked.identical(sweep(on_failure="mark", **call)) and td.load(path).identical(marked)
    assert_refused(path, "holds failed runs", **call)


@pytest.mark.exhaustive
def test_kills_at_random_moments():
    script = Path(__file__).parents[2] / "scripts" / "check_resume.py"
    run_script = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    process = python(run_script, "--kills", 3, "--episodes", 5000)
    output = output_of(process)
    assert process.returncode == 0 and "3 kills" in output, output
