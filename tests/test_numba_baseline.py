"""jaxtd and the Numba baseline share no learning code, and must learn the same."""

import dataclasses

import pytest

from scripts.benchmarks.cases import Beyond, Case, Tiles, Workload
from scripts.benchmarks.measure import agree

pytestmark = [pytest.mark.optimized_xla, pytest.mark.exhaustive]

CASES = [
    Case("FrozenLake", "q_learning", 600, 1_000, gamma=0.99),
    Case("slippery cliff", "sarsa", 400, 60, (0.2,)),
    Case("maximization bias", "double_expected_sarsa", 3_000, 100, power=0.3),
    Case("random walk", "monte_carlo", 2_000, 10, (0.02,)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.problem)
def test_results_agree(case):
    ours, _ = case.with_jaxtd("auto")
    assert agree(ours, case.with_numba()[0])
    # The comparison is sharp enough to notice another step size.
    slower = dataclasses.replace(case, alphas=(case.alphas[0] / 50,))
    assert agree(ours, slower.with_numba()[0]) is False


@pytest.mark.parametrize(
    "case",
    [Workload("Dyna", "cliff", 1_000), Workload("Spread", None, 1_000)],
    ids=lambda x: x.name,
)
def test_workloads_agree(case):
    ours, _ = case.with_jaxtd("kernel")
    assert agree(ours, case.with_numba()[0])
    assert agree(ours, case.scaled(1.3).with_numba()[0]) is False


@pytest.mark.parametrize(
    "case, slower",
    [
        (
            Beyond("cliff", "NStepSarsa", 400, 60, (0.1,), field="n", value=32, limit=200),
            {"alphas": (0.01,)},
        ),
        (Tiles("MountainCar", 64, 20, lam=0.9), {"alpha": 0.01}),
    ],
)
def test_more_agents_agree(case, slower):
    ours, _ = case.with_jaxtd("kernel")
    assert agree(ours, case.with_numba()[0])
    assert agree(ours, dataclasses.replace(case, **slower).with_numba()[0]) is False
