"""Two real processes, joined by `jax.distributed` on loopback."""

import socket

import pytest
from sweep_problems import SARSA, Corridor, assert_same_bits, output_of, python

import jaxtd as td

PROCESS = """
import os, signal, sys, jax
port, rank, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate",
    heartbeat_timeout_seconds=20,
)
import jaxtd as td
from jaxtd.sweeps.execute.driver import Driver
from sweep_problems import SARSA, Corridor

def sweep(**options):
    return td.sweep(Corridor(), SARSA, episodes=20_000, runs=50, **options)

run_gang, blocks = Driver._run_gang, []
"""

SHARE = """
Driver._run_gang = lambda *a, **k: blocks.extend(x.number for x in a[2]) or run_gang(*a, **k)
td.save(sweep(reduce=True), f"{folder}/reduced{rank}.nc")
print("blocks:", sorted(blocks))
td.save(sweep(), f"{folder}/full{rank}.nc")
for mistake in ({"seed": rank}, {"checkpoint": f"{folder}/full0.nc"}):
    try:
        sweep(**mistake)
    except ValueError as error:
        print(error)
"""

DIE = """
def fatal(*arguments, **options):
    for piece in run_gang(*arguments, **options):
        if piece.page == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        yield piece

if rank == 1:
    Driver._run_gang = fatal
try:
    sweep(checkpoint=f"{folder}/checkpoint")
except td.SweepError as error:
    print(error, flush=True)
    os._exit(3)
"""

RESUME = 'td.save(sweep(checkpoint=f"{folder}/checkpoint"), f"{folder}/full{rank}.nc")'


def on_two_processes(code, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    pair = [python(PROCESS + code, port, rank, folder, JAX_PLATFORMS="cpu") for rank in (0, 1)]
    try:
        return [(output_of(process), process.returncode) for process in pair]
    finally:
        for process in pair:
            process.kill()


def assert_both_match(folder, name, **options):
    expected = td.sweep(Corridor(), SARSA, episodes=20_000, runs=50, **options)
    for rank in (0, 1):
        assert_same_bits(td.load(folder / f"{name}{rank}.nc"), expected)


@pytest.mark.exhaustive
def test_two_processes_give_the_bits_of_one(tmp_path):
    outcomes = on_two_processes(SHARE, tmp_path)
    for (output, status), blocks in zip(outcomes, ([0, 2, 4], [1, 3]), strict=True):
        assert status == 0, output
        assert f"blocks: {blocks}" in output
        assert "they differ in: seed" in output
        assert "not a jaxtd checkpoint" in output
    assert_both_match(tmp_path, "full")
    assert_both_match(tmp_path, "reduced", reduce=True)


@pytest.mark.exhaustive
def test_a_process_that_dies_gives_an_error_and_the_sweep_resumes(tmp_path):
    (output, status), _ = on_two_processes(DIE, tmp_path)
    assert status == 3 and "lost contact" in output, output
    for output, status in on_two_processes(RESUME, tmp_path):
        assert status == 0, output
    assert_both_match(tmp_path, "full")
