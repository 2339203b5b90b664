"""The tables that need a GPU."""

import dataclasses
import tempfile

import jax

from .cases import Beyond, Case, Tiles, Workload, asymptotic, interim
from .measure import in_new_process, time_case, time_work
from .report import ratio

EXPECTED = Case("cliff", "expected_sarsa", 10**6, 100)
BESIDE_XLA = {
    "Expected Sarsa": EXPECTED,
    "The same, narrower": dataclasses.replace(EXPECTED, runs=10**4),
}


def _beyond(name, episodes, field, value):
    return Beyond("cliff", name, 70_000, episodes, (0.1,), field=field, value=value, limit=200)


CASES = BESIDE_XLA | {
    "With the default recording": dataclasses.replace(EXPECTED, record=None),
    "With `reduce=True`": dataclasses.replace(EXPECTED, record=("episode_return",), reduce=True),
    "Figure 6.3's interim Sarsa": interim("sarsa", 50_000),
    "Figure 6.3's asymptotic Q-learning": asymptotic("q_learning"),
    "Q-learning, 1,000 episodes": Case("cliff", "q_learning", 150_000, 1_000),
    "Q-learning, Taxi": Case("Taxi", "q_learning", 20_000, 1_000),
    "4-step Sarsa": _beyond("NStepSarsa", 300, "n", 4),
    "Sarsa(0.9)": _beyond("SarsaLambda", 300, "lam", 0.9),
    "Dyna-Q, 5 planning steps": _beyond("DynaQ", 100, "planning_steps", 5),
    "Sarsa, tiles on Mountain Car": Tiles("MountainCar", 30_000, 100),
    "A user's replay buffer": Workload("Replay", "cliff", 5_000, 70_000),
}


def _on_card(case, engine):
    def work(case):
        return lambda: case.with_jaxtd(engine, "gpu")

    return time_work(work(case), work(case.rehearsal()))


def gpu(report, scale):
    """The kernel on a GPU, beside XLA there and the CPU. Only if named."""
    columns = "Numba", "CPU kernel", "GPU kernel", "vs Numba", "GPU XLA", "Kernel vs XLA", "Agrees"
    report.table(jax.devices("gpu")[0].device_kind, "Work", "Runs", *columns)
    for title, case in CASES.items():
        case = case.scaled(scale)
        numba, cpu = time_case(case, "numba"), time_case(case, "kernel")
        card, against = _on_card(case, "kernel"), ("", "")
        if title in BESIDE_XLA:
            xla = _on_card(case, "xla")
            against = xla.rate, ratio(card, xla)
        cells = numba.rate, cpu.rate, card.rate, ratio(card, numba), *against
        report.row(title, card.learned.size, *cells, report.verdict(numba, card))

    report.table("From a cold start, in seconds", "Command", "By default", "With the card hidden")
    sweep = "sweep cliff-walking --agent sarsa --alpha 0.1:1:0.1 --episodes"
    with tempfile.TemporaryDirectory() as folder:
        for words in ("figure 6.3", f"{sweep} 100 --runs 100", f"{sweep} 20000 --runs 20000"):
            command = "-m", "jaxtd", *words.split(), "--out", folder
            times = (in_new_process(*command, **x).seconds for x in ({}, {"JAX_PLATFORMS": "cpu"}))
            report.row(f"`jaxtd {words}`", *times)
