import jax
import jax.numpy as jnp
import pytest

import jaxtd as td
from jaxtd.sweeps.execute.plan import Plan
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request
from jaxtd.system import memory

GB = 10**9
VERSION_1 = {
    "memory/job/memory.limit_in_bytes": GB,
    "memory/job/memory.usage_in_bytes": 0.9 * GB,
    "memory/job/memory.stat": f"inactive_file 5\ntotal_inactive_file {4 * 10**8}",
    "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
    "memory/job/step/memory.usage_in_bytes": 0.9 * GB,
}
VERSION_2 = {
    "job/memory.max": GB,
    "job/memory.current": 0.9 * GB,
    "job/memory.stat": f"anon 5\ninactive_file {4 * 10**8}",
    "job/step/memory.max": "max",
    "job/step/memory.current": 0.9 * GB,
}
CONTAINER = {"memory.max": GB, "memory.current": 0.5 * GB}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("3:cpu,cpuacct:/\n2:memory:/job/step", VERSION_1),
        ("0::/job/step", VERSION_2),
        ("0::/as/the/host/names/it", CONTAINER),
    ],
)
def test_a_control_groups_limit(membership, files, tmp_path, monkeypatch):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content if isinstance(content, str) else int(content)}\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    memory.require_memory(499_000_000, "")
    with pytest.raises(ValueError, match="0.60 GB.* 0.50 GB is free in this container or job"):
        memory.require_memory(600_000_000, "")


@pytest.mark.parametrize("job", [{"MEM_PER_NODE": 60}, {"MEM_PER_CPU": 20, "CPUS_ON_NODE": 3}])
def test_a_slurm_jobs_limit(job, monkeypatch):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    with pytest.raises(ValueError, match="in this Slurm job"):
        memory.require_memory(70_000_000, "")


class Sorting(td.Env):
    """Its state is one number, and each step sorts 64 KB."""

    num_states, num_actions = 2, 2

    def reset(self, key):
        return 0

    def step(self, state, action, key):
        return td.Step(state, jnp.sort(jax.random.uniform(key, (2**14,)))[9], True)


def test_blocks_leave_room_for_what_a_step_computes():
    request = parse_request(Sorting(), td.QLearning(alpha=0.5), episodes=1, runs=20_000)
    plan = Plan.make(request, make_jobs(request), "kernel", "cpu")
    assert 20_000 / plan.partition()[0] * 2**16 <= plan.engines[0].batch_bytes
