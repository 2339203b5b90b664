"""The launch code, through the real cuda.core, on a mock of the driver."""

import platform
import shutil
import subprocess
import sys

import pytest
from mock_driver import SOURCE
from sweep_problems import output_of, python

CODE = """
import os, sys, warnings, pytest, host_card, mock_driver, jaxtd as td
from jaxtd.kernel.back.cuda import card
from jaxtd.system.nvidia import may_have_card
from sweep_problems import assert_same_bits

driver, patch = mock_driver.Driver(sys.argv[1]), pytest.MonkeyPatch()
open_card = card.open_card
host_card.install(patch, None, None)
host_card.invite(patch)
patch.setattr(card, "open_card", open_card)
assert may_have_card()

def sweep(device=None, runs=200):
    env, agent = td.envs.RandomWalk(size=400), td.TD0(alpha=0.1)
    return td.sweep(env, agent, steps=2_000, runs=runs, device=device)

def assert_on(device, ds):
    assert ds.attrs["device"] == device
    assert_same_bits(ds, expected)

expected = sweep("cpu")
assert sweep(runs=63).attrs["device"] == "cpu" and not driver.contexts

with pytest.MonkeyPatch.context() as missing, pytest.warns(match=r"cuda.core.*jaxtd.cuda13"):
    missing.setitem(sys.modules, "cuda", None)
    assert_on("cpu", sweep())
driver.status_of = {"cuMemGetInfo": 700}
with pytest.warns(match="Keeping to the CPU.*CUDA_ERROR_ILLEGAL_ADDRESS"):
    assert_on("cpu", sweep())

driver.status_of = {}
assert_on("Mock card", sweep())
assert driver.launched_on == {0, 1} and not driver.memory
assert max(driver.limits.values()) > 48 * 1024

for name in ("cuStreamSynchronize", "cuMemcpyHtoDAsync", "cuLaunchKernelEx"):
    driver.status_of = {name: 700}
    with pytest.raises(td.SweepError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        sweep("gpu")
    with pytest.warns(match="Finishing on the CPU.*CUDA_ERROR_ILLEGAL_ADDRESS"):
        assert_on("Mock card+cpu", sweep())
print("passed", flush=True)
os._exit(0)  # cuda.core would call the mock after Python has gone.
"""


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() != "x86_64" or not shutil.which("cc"),
    reason="the mock is built with a C compiler, for Linux on x86-64",
)
def test_a_sweep_finds_two_cards_frees_their_memory_and_outlives_their_errors(tmp_path):
    library = tmp_path / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    variables = {
        "LD_LIBRARY_PATH": str(tmp_path),
        "JAX_PLATFORMS": "",
        "CUDA_VISIBLE_DEVICES": "0,1",
        "CUDA_PYTHON_DISABLE_MAJOR_VERSION_WARNING": "1",  # The mock always says 12.
    }
    assert output_of(python(CODE, library, **variables)).strip() == "passed"
