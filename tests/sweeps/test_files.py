import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from sweep_problems import SARSA, Corridor, Treadmill, output_of, python

import jaxtd as td

FORMAT_1 = Path(__file__).parents[1] / "data" / "format_1.nc"


@pytest.fixture
def ds():
    return td.sweep(Corridor(), {"Sarsa, α/β": SARSA, "=1+1": SARSA}, steps=50, runs=2)


def test_round_trip(ds, tmp_path):
    path = tmp_path / "sweep.nc"
    no_episodes = td.sweep(Treadmill(), td.TD0(alpha=0.5), steps=5)
    for original in (ds, ds.sel(agent="=1+1", run=1), no_episodes):
        td.save(original, path)
        td.save(td.load(path), path)
        xr.testing.assert_identical(td.load(path), original)
        assert dict(td.load(path).data_vars.dtypes) == dict(original.data_vars.dtypes)
        xr.testing.assert_equal(xr.load_dataset(path), original)
    assert list(tmp_path.iterdir()) == [path]


def test_format_1_stays_readable():
    ds = td.load(FORMAT_1)
    assert ds.v.sel(reward=2.5, run=1).values.tolist() == [2.5, 2.5, 1.875, 0, 0, 0, 0, 0]
    assert ds.episode_return.dims == ("reward", "run", "episode")
    assert (ds.attrs["episodes"], ds.attrs["seed"], ds.attrs["engine"]) == (2, 0, "xla")


FULL_DISK = """
import resource, sys, numpy as np, xarray as xr, jaxtd as td
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    td.save(xr.Dataset({"x": ("run", np.ones(100_000))}), sys.argv[1])
except OSError:
    print("refused")
"""


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "sweep.nc"
    path.write_text("precious")
    process = python(FULL_DISK, path)
    assert (output_of(process), process.returncode) == ("refused\n", 0)
    assert path.read_text() == "precious"
    assert list(tmp_path.iterdir()) == [path]


def test_a_changed_number_is_noticed(ds, tmp_path):
    path = tmp_path / "sweep.nc"
    td.save(ds, path)
    data = bytearray(path.read_bytes())
    data[data.index(np.ascontiguousarray(ds.q).tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        td.load(path)


def test_other_files_are_refused(ds, tmp_path):
    path = tmp_path / "sweep.nc"
    with pytest.raises(FileNotFoundError):
        td.load(path)
    for content in (b"", b"text", FORMAT_1.read_bytes()[:3000]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or is not"):
            td.load(path)
    for attrs, message in [({}, "not written by td.save"), ({"jaxtd_format": 2}, "format 2")]:
        ds.assign_attrs(attrs).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(ValueError, match=message):
            td.load(path)


def test_bad_arguments(ds, tmp_path):
    with pytest.raises(FileNotFoundError, match="folder"):
        td.save(ds, tmp_path / "missing" / "sweep.nc")
    with pytest.raises(OSError, match="not a file"):
        td.save(ds, tmp_path)
    with pytest.raises(TypeError, match="dataset and then a path"):
        td.save(tmp_path / "sweep.nc", ds)


def test_any_damage_is_refused(ds, tmp_path):
    path, rng = tmp_path / "sweep.nc", np.random.default_rng(0)
    td.save(ds, path)
    data = path.read_bytes()
    places = [*range(50), *rng.integers(len(data), size=300), *range(len(data) - 50, len(data))]
    flipped = [data[:k] + bytes([data[k] ^ 1 << k % 8]) + data[k + 1 :] for k in places]
    for damaged in [*flipped, data[:-1], data[:-4096] + bytes(4096), data + b"\n"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            td.load(path)


def test_a_lost_chunk_is_refused_in_a_file_without_a_seal(tmp_path):
    path, data = tmp_path / "sweep.nc", FORMAT_1.read_bytes()
    # After this mark, a node of a chunk index gives its kind, its level and its number of entries.
    nodes = [found.start() for found in re.finditer(b"TREE\x01", data)]
    assert nodes
    for node in nodes:
        path.write_bytes(data[: node + 6] + b"\0" + data[node + 7 :])
        with pytest.raises(ValueError, match="damaged"):
            td.load(path)


def test_a_file_that_xarray_has_written_again_still_loads(ds, tmp_path):
    td.save(ds, tmp_path / "first.nc")
    xr.load_dataset(tmp_path / "first.nc").to_netcdf(tmp_path / "second.nc", engine="h5netcdf")
    assert td.load(tmp_path / "second.nc").identical(ds)


def test_a_checkpoint_is_never_saved_over(tmp_path):
    path = tmp_path / "progress"
    whole = td.sweep(td.envs.RandomWalk(), td.TD0(alpha=0.5), episodes=2, checkpoint=path)
    with pytest.raises(FileExistsError, match="is a checkpoint"):
        td.save(whole[["mean_return"]], path)
    assert td.load(path).identical(whole)
