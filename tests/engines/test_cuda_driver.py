"""The launch code, through the real cuda.core, on a mock of the driver."""

import platform
import shutil
import subprocess
import sys

import pytest
from mock_driver import SOURCE
from sweep_problems import output_of, python

CODE = """
import os, sys, pytest, host_card, mock_driver, jaxtd as td
from jaxtd.kernel.back.cuda.card import Card
from sweep_problems import assert_same_bits

driver = mock_driver.Driver(sys.argv[1])
host_card.install(pytest.MonkeyPatch(), Card(0), Card(1))

def sweep(device):
    env, agent = td.envs.RandomWalk(size=400), td.TD0(alpha=0.1)
    return td.sweep(env, agent, steps=2_000, runs=200, device=device)

assert_same_bits(sweep("gpu"), sweep("cpu"))
assert driver.launched_on == {0, 1} and not driver.memory
assert max(driver.limits.values()) > 48 * 1024
for name in ("cuStreamSynchronize", "cuMemcpyHtoDAsync", "cuLaunchKernelEx"):
    driver.status_of = {name: 700}
    with pytest.raises(td.SweepError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        sweep("gpu")
print("passed", flush=True)
os._exit(0)  # cuda.core would call the mock after Python has gone.
"""


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() != "x86_64" or not shutil.which("cc"),
    reason="the mock is built with a C compiler, for Linux on x86-64",
)
def test_a_sweep_on_two_cards_frees_its_memory_and_reports_errors(tmp_path):
    library = tmp_path / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    assert output_of(python(CODE, library, LD_LIBRARY_PATH=str(tmp_path))).strip() == "passed"
