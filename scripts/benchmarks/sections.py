"""The tables of the benchmark. Each function takes the report and a scale for the work."""

import dataclasses
import functools
import itertools
import tempfile

import numpy as np

import jaxtd as td
from examples.cliff import Cliff
from examples.own_agents import QSigmaLambda, SpeedyQ
from jaxtd.system.cores import usable_cores

from . import naive, numba_td
from .cases import FIGURE_ALPHAS, Beyond, Case, Tiles, Workload, asymptotic, interim, problem
from .measure import Timing, clock, in_new_process, time_case, time_work
from .report import ratio, text

METHODS = numba_td.CONTROL[:3]
BOOK_RUNS, TIMED_RUNS = 50_000, 2_000

SMALL_SWEEP = (
    "import jaxtd as td; "
    "td.sweep(td.envs.CliffWalking(), td.Sarsa(alpha=0.5), episodes=100, runs=10)"
)


def _interim(algorithm, scale, runs=TIMED_RUNS):
    return interim(algorithm, max(round(runs * scale), 2))


def baselines(report, scale):
    """Both engines beside Numba, the obvious JAX and a Python loop."""
    title = "Expected Sarsa on the interim half of Figure 6.3"
    report.table(title, "Program", "Runs per α", "Compile s", "Rate", "vs Numba", "Agrees")
    numba = time_case(_interim("expected_sarsa", scale), "numba")

    def row(name, timing):
        cells = timing.learned.shape[1], float(timing.compile_seconds), timing.rate
        verdict = "" if timing is numba else report.verdict(numba, timing)
        report.row(name, *cells, ratio(timing, numba), verdict)

    row("jaxtd, kernel", time_case(_interim("expected_sarsa", scale), "kernel"))
    row("Hand-tuned Numba", numba)
    row("jaxtd, XLA", time_case(_interim("expected_sarsa", scale, 1_000), "xla"))
    runs = max(round(8 * scale), 1)
    work = functools.partial(naive.obvious_jax, FIGURE_ALPHAS, 100, 2 * runs)
    row("The obvious JAX", time_work(work, work))
    work = functools.partial(naive.python_loop, FIGURE_ALPHAS, 100, runs)
    row("Python and NumPy", time_work(work, lambda: None))


def figure(report, scale):
    """Figure 6.3 by method and half, and the whole command."""
    columns = "Numba", "Kernel", "Kernel vs Numba", "XLA", "XLA vs Numba", "Agrees"
    report.table("Figure 6.3", "Half", "Method", *columns)
    numba_seconds = 0.0
    for method in METHODS:
        case = _interim(method, scale)
        numba, kernel = time_case(case, "numba"), time_case(case, "kernel")
        xla = time_case(_interim(method, scale, 1_000), "xla")
        cells = numba.rate, kernel.rate, ratio(kernel, numba), xla.rate, ratio(xla, numba)
        report.row("interim", method, *cells, report.verdict(numba, kernel, xla))
        numba_seconds += numba.seconds * BOOK_RUNS / case.runs
    for method in METHODS:
        case = asymptotic(method).scaled(scale)
        numba, kernel = time_case(case, "numba"), time_case(case, "kernel")
        cells = numba.rate, kernel.rate, ratio(kernel, numba), "", ""
        report.row("asymptotic", method, *cells, report.verdict(numba, kernel))
        numba_seconds += numba.seconds / scale

    columns = "Seconds", "Peak MB", "Numba's seconds, from its rates above", "vs Numba"
    report.table("The whole command, from a cold start", "Command", *columns)
    words = ["jaxtd", "figure", "6.3", *["--quick"] * (scale < 1)]
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak, _ = in_new_process("-m", *words, "--out", folder)
    against = ("", "") if scale < 1 else (numba_seconds, f"{numba_seconds / seconds:.2f}×")
    report.row(f"`{' '.join(words)}`", seconds, peak, *against)


def _matrix(report, scale, title, cases):
    report.table(
        title, "Problem", "Agent", "Runs", "Episodes", "Numba", "Kernel", "Kernel vs Numba", "XLA",
        "XLA vs Numba", "Compile s: Numba / kernel / XLA", "Agrees",
    )  # fmt: skip
    for case in (case.scaled(scale) for case in cases):
        timings = numba, kernel, xla = [time_case(case, way) for way in ("numba", "kernel", "xla")]
        report.row(
            case.problem, case.algorithm + f", α/n^{case.power}" * bool(case.power), case.runs,
            case.episodes, numba.rate, kernel.rate, ratio(kernel, numba), xla.rate,
            ratio(xla, numba), " / ".join(f"{each.compile_seconds:.1f}" for each in timings),
            report.verdict(*timings),
        )  # fmt: skip


def agents(report, scale):
    """Every agent, and a schedule."""
    cases = [Case("cliff", name, 2_000, 500) for name in numba_td.CONTROL]
    cases += [Case("random walk", name, 50_000, 100, (0.1,)) for name in numba_td.PREDICTION]
    cases += [Case("cliff", "q_learning", 2_000, 300, (1.0,), power=0.6)]
    _matrix(report, scale, "Agents", cases)


BEYOND = [
    *(("NStepSarsa", "n", n) for n in (4, 32, 512)),
    *((name, "n", 4) for name in ("NStepExpectedSarsa", "TreeBackup", "NStepTD")),
    *(("SarsaLambda", "lam", lam) for lam in (0.5, 0.9)),
    *((f"{x}Lambda", "lam", 0.8) for x in ("Q", "TrueOnlineSarsa", "TD", "TrueOnlineTD")),
    *(("DynaQ", "planning_steps", steps) for steps in (5, 50)),
    ("MaxminQLearning", "tables", 4),
    *((f"Differential{x}", "beta", 0.01) for x in ("Sarsa", "QLearning")),
    ("UCB", "c", 2.0),
]


def beyond_cases(name, field, value):
    """Return an agent on each of three problems. The cliff has Taxi's time limit."""
    own = {"alphas": (0.1,), "field": field, "value": value, "limit": 200}
    share = 1 / (2 + value / 2) if name == "DynaQ" else 1
    for place, runs, episodes, gamma in [
        ("cliff", 1_000, 300, 1.0),
        ("Taxi", 256, 1_000, 1.0),
        ("100,000 states", 64, 3_000, 1.0 if "Differential" in name else 0.9),
    ]:
        yield Beyond(place, name, runs, round(episodes * share), gamma=gamma, **own)


def beyond(report, scale):
    """n-step methods, traces, planning and the rest, on three problems."""
    places = "Cliff", "Taxi", "100,000 states"
    report.table("Numba's rate, the kernel's and their ratio", "Agent", *places, "Agrees")
    for name, field, value in BEYOND:
        cases = [case.scaled(scale) for case in beyond_cases(name, field, value)]
        pairs = [(time_case(case, "numba"), time_case(case, "kernel")) for case in cases]
        cells = (f"{text(a.rate)} / {text(b.rate)} / {ratio(b, a)}" for a, b in pairs)
        verdicts = dict.fromkeys(report.verdict(*pair) for pair in pairs)
        report.row(f"{name}, {field}={value}", *cells, ", ".join(verdicts))


def tiles(report, scale):
    """Sarsa and Sarsa(λ) with tile coding, in two dimensions and in four."""
    columns = "Problem", "λ", "Weights", "Runs", "Numba", "Kernel", "Kernel vs Numba", "XLA"
    report.table("Tile coding", *columns, "Compile s", "Agrees")
    cases = [Tiles("MountainCar", 512, 500 if x is None else 150, x) for x in (None, 0.5, 0.9)]
    cases += [Tiles("MountainCar", 128, 150, tiles=tiles) for tiles in (24, 200)]
    cases += [Tiles("CartPole", 256, 1_500 if x is None else 500, x) for x in (None, 0.9)]
    for case in (case.scaled(scale) for case in cases):
        numba, kernel = time_case(case, "numba"), time_case(case, "kernel")
        xla = time_case(dataclasses.replace(case, runs=64).scaled(1 / 8), "xla")
        dimensions, actions = (4, 2) if case.problem == "CartPole" else (2, 3)
        report.row(
            case.problem, str(case.lam or ""), 8 * (case.tiles + 1) ** dimensions * actions,
            case.runs, numba.rate, kernel.rate, ratio(kernel, numba), xla.rate,
            float(kernel.compile_seconds), report.verdict(numba, kernel),
        )  # fmt: skip


def problems(report, scale):
    """Every problem, with users' own and large tables."""
    cases = [
        Case("maximization bias", "q_learning", 50_000, 300, (0.1,)),
        Case("maximization bias", "double_q", 50_000, 300, (0.1,)),
        Case("random walk of 19", "td0", 333, 1_000, (0.1,)),
        Case("FrozenLake 8×8", "q_learning", 1_000, 700, gamma=0.99),
        Case("Taxi", "q_learning", 500, 1_000),
        Case("user's cliff", "q_learning", 2_000, 500),
        Case("user's cliff", "q_learning", 30_000, 500),
        Case("user's lake", "q_learning", 2_000, 1_000, gamma=0.99),
        Case("777 states", "q_learning", 77, 3_000, gamma=0.9),
        Case("100,000 states", "q_learning", 64, 2_000, gamma=0.9),
    ]
    _matrix(report, scale, "Problems", cases)


def sizes(report, scale):
    """From one run to 50,000, short and long."""
    shapes = [(1, 100), (1, 100_000), (10, 100), (10, 50_000), (64, 20_000), (200, 100)]
    shapes += [(200, 10_000), (50_000, 5), (50_000, 30)]
    cases = [Case("cliff", "q_learning", *shape) for shape in shapes]
    _matrix(report, scale, "Numbers of runs", cases)


def workloads(report, scale):
    """Users' agents and environments with loops, scans, buffers and array states."""
    columns = "Numba", "Kernel", "Kernel vs Numba", "XLA", "Kernel vs XLA", "Compile s", "Agrees"
    report.table("Workloads, of 512 runs", "Workload", "Problem", "Steps", *columns)
    cases = [
        Workload("Learner", "cliff", 400_000),
        Workload("Traces", "cliff", 150_000),
        Workload("Traces", "Taxi", 20_000),
        Workload("Dyna", "cliff", 15_000),
        Workload("Replay", "cliff", 60_000),
        Workload("Backwards", "cliff", 60_000),
        Workload("Centred", "cliff", 200_000),
        Workload("Prioritized", "cliff", 150_000),
        Workload("Successors", "cliff", 200_000),
        Workload("Successors", "open grid of 15 × 15", 100_000),
        Workload("Gradient", "Taxi", 300_000),
        Workload("Categorical", "cliff", 15_000),
        Workload("Picture", None, 400_000),
        Workload("OneHot", None, 150_000),
        Workload("Spread", None, 200_000),
    ]
    for case in (case.scaled(scale) for case in cases):
        numba, kernel = time_case(case, "numba"), time_case(case, "kernel")
        xla = time_case(case.scaled(1 / 8), "xla")
        report.row(
            case.name, case.problem or "its own", case.steps, numba.rate, kernel.rate,
            ratio(kernel, numba), xla.rate, ratio(kernel, xla), float(kernel.compile_seconds),
            report.verdict(numba, kernel),
        )  # fmt: skip


def _time_sweeps(*calls, rounds=7):
    """Time sweeps in turns, so that a busy spell on the machine spoils them alike.

    The first has its best time, and the others stand to it as they do in the median round.
    """

    def once(call):
        seconds, ds = clock(functools.partial(td.sweep, progress=False, **call))
        return Timing(None, int(ds.steps.sum()), seconds, 0)

    turns = [list(map(once, calls)) for _ in range(rounds)]
    seconds = np.array([[timing.seconds for timing in turn] for turn in turns])
    typical = seconds[:, 0].min() * np.median(seconds / seconds[:, :1], axis=0)
    return [timing._replace(seconds=x) for timing, x in zip(turns[0], typical, strict=True)]


def own(report, scale):
    """Users' agents from the shared parts, beside the nearest built-in ones."""
    report.table("Users' own agents", "Agent", "Problem", "Rate", "Built in", "Its rate", "Time")
    pairs = (SpeedyQ, td.QLearning), (SpeedyQ, td.DoubleQLearning), (QSigmaLambda, td.SarsaLambda)
    for (kind, built_in), place in itertools.product(pairs, ("cliff", "Taxi")):
        steps = (400_000 if kind is SpeedyQ else 150_000) // (1 if place == "cliff" else 2)
        call = {"env": problem(place)[0], "runs": 2_000, "steps": max(round(steps * scale), 1)}
        agents = (x(alpha=0.1, gamma=0.9) for x in (kind, built_in))
        a, b = _time_sweeps(*(call | {"agent": x, "record": ()} for x in agents), rounds=3)
        report.row(kind.__name__, place, a.rate, built_in.__name__, b.rate, ratio(b, a))


def recording(report, scale):
    """The cost of recording, on each clock."""
    columns = "Engine", "Runs", "Budget", "Recorded", "Without", "With", "Extra time"
    report.table("Recording on the cliff", *columns)
    grid, one = td.ExpectedSarsa(alpha=td.vary(FIGURE_ALPHAS)), td.QLearning(alpha=0.5)
    by_step = {"steps": 10_000, "every": 100}
    cases = [
        (grid, 1_000, {"episodes": 100}, None),
        (one, 200, {"episodes": 10_000}, None),
        *((one, 10_000, by_step, record) for record in ("reward", None)),
    ]
    for way, (agent, runs, budget, record) in itertools.product(("kernel", "xla"), cases):
        runs = max(round(runs * scale), 1)
        call = {"env": td.envs.CliffWalking(), "agent": agent, "runs": runs, "engine": way}
        pair = (call | budget | {"record": x} for x in ((), record))
        bare, full = _time_sweeps(*pair, rounds=41 if way == "kernel" else 3)
        words = ", ".join(f"{name}={count:,}" for name, count in budget.items())
        cells = bare.rate, full.rate, f"{full.seconds / bare.seconds - 1:.0%}"
        runs *= len(FIGURE_ALPHAS) if agent is grid else 1
        report.row(way, runs, words, record or "the default", *cells)


def mean_size(episode):
    return abs(episode.values).mean()


def measures(report, scale):
    """The cost of a measure that reads the whole table at the end of each episode."""
    title = "TD(0) on a walk of 27 states, for 100 episodes"
    report.table(title, "Recorded", "Runs", "Rate", "Extra time", "Numba, recording it", "vs Numba")
    env, model = problem("random walk of 27")
    runs, truth = max(round(60_000 * scale), 2), np.arange(1, 28) / 28
    call = {"env": env, "agent": td.TD0(alpha=0.1), "runs": runs, "episodes": 100}
    bare, rms, own = _time_sweeps(*(call | {"record": x} for x in ((), "rms_error", mean_size)))

    def with_numba(runs=runs):
        result = numba_td.sweep(model, "td0", [0.1], episodes=100, runs=runs, truth=truth)
        return None, result.steps

    numba = time_work(with_numba, functools.partial(with_numba, 1))
    for name, timing in {"nothing": bare, "`rms_error`": rms, "a user's function": own}.items():
        against = (numba.rate, ratio(timing, numba)) if timing is rms else ("", "")
        report.row(name, runs, timing.rate, f"{timing.seconds / bare.seconds - 1:.0%}", *against)


def settings(report, scale):
    """Ways to build a sweep's settings, beside a grid of as many."""
    report.table("Sarsa for 20,000 steps", "Settings", "Runs in all", "Rate", "Time vs the first")
    alphas, epsilons = np.random.default_rng(0).uniform([[0.1], [0.05]], [[1], [0.2]], (2, 500))
    cliff, runs = td.envs.CliffWalking(), max(round(20 * scale), 1)
    grid = td.Sarsa(alpha=td.vary(alphas[:25]), epsilon=td.vary(epsilons[:20]))
    together = td.Sarsa(**td.vary_together("config", alpha=alphas, epsilon=epsilons))
    small = td.Sarsa(alpha=td.vary(alphas[:25] / 2_000), epsilon=td.vary(epsilons[:20]))
    mdps = td.per_run(lambda run: td.envs.RandomMDP(50, 4, run))
    cases = {
        "A grid of 25 × 20 on the cliff": (cliff, grid, runs),
        "500 configurations": (cliff, together, runs),
        "The grid with α below 0.001": (cliff, small, runs),
        "50 step sizes, an MDP for each run": (
            mdps,
            td.Sarsa(alpha=td.vary(alphas[:50])),
            10 * runs,
        ),
    }
    calls = [
        {"env": env, "agent": agent, "runs": count, "steps": 20_000, "record": ()}
        for env, agent, count in cases.values()
    ]
    timings = _time_sweeps(*calls)
    for name, timing in zip(cases, timings, strict=True):
        report.row(name, 500 * runs, timing.rate, ratio(timings[0], timing))


def audit(report, scale):
    """What checking a new kernel against JAX costs, in a new process."""
    report.table("The audit of a new program", "Environment", "Agent", "Seconds")
    code = """
import time, jaxtd as td
from examples.blackjack import Blackjack
from examples.tic_tac_toe import TicTacToe
from jaxtd.engines.audit.rehearsal import Audit
from jaxtd.envs import *
spent = []

def timed(method):
    def call(*arguments):
        began = time.perf_counter()
        method(*arguments)
        spent.append(time.perf_counter() - began)
    return call

Audit.__init__, Audit.check_runs = timed(Audit.__init__), timed(Audit.check_runs)
td.sweep({}, td.{}, episodes=1000, runs=100, engine="kernel")
print(sum(spent))
"""
    for env, agent in [
        ("CliffWalking()", "Sarsa(alpha=0.5)"),
        ("RandomWalk(19)", "MonteCarlo(alpha=0.1)"),
        ("MaximizationBias()", "Sarsa(alpha=td.schedules.Inverse(), policy=td.policies.Softmax())"),
        ("RandomMDP(100_000, 4)", "QLearning(alpha=0.5)"),
        ("Blackjack()", "QLearning(alpha=0.5)"),
        ("TicTacToe()", "QLearning(alpha=0.5)"),
    ]:
        seconds = float(in_new_process("-c", code.format(env, agent)).output)
        report.row(f"`{env}`", f"`{agent}`", seconds)


def _kernel_rate_in_new_process(case, **options):
    code = (
        "from scripts.benchmarks import cases, measure; "
        f"print(measure.time_case(cases.interim({case.algorithm!r}, {case.runs}), 'kernel').rate)"
    )
    return float(in_new_process("-c", code, **options).output)


def cores(report, scale):
    """One core against two, and against all. It needs Linux's CPU affinity."""
    report.table("Cores: the kernel on the interim half", "Cores", "Rate", "vs one core")
    case = _interim("expected_sarsa", scale)
    counts = sorted({1, min(2, usable_cores()), usable_cores()})
    rates = [_kernel_rate_in_new_process(case, cores=count) for count in counts]
    for count, rate in zip(counts, rates, strict=True):
        report.row(count, rate, f"{rate / rates[0]:.2f}×")


def avx2(report, scale):
    """The kernel limited to AVX2. It needs an x86 CPU."""
    report.table("The interim half with `JAXTD_CPU=haswell`", "Method", "Kernel", "vs Numba")
    for case in (_interim(method, scale) for method in METHODS):
        rate = _kernel_rate_in_new_process(case, JAXTD_CPU="haswell")
        report.row(case.algorithm, rate, f"{rate / time_case(case, 'numba').rate:.2f}×")


def latency(report, scale):
    """Start-up, and small sweeps."""
    report.table("Latency, best of 3", "Work", "Milliseconds")

    def best_process(*arguments):
        return 1e3 * min(in_new_process(*arguments).seconds for _ in range(3))

    def small_sweep():
        td.sweep(td.envs.CliffWalking(), td.Sarsa(alpha=0.5), episodes=100, runs=10)

    report.row("`jaxtd --help`", best_process("-m", "jaxtd", "--help"))
    report.row("A new process and a sweep of 10 runs", best_process("-c", SMALL_SWEEP))
    report.row("That sweep, repeated", 1e3 * min([clock(small_sweep)[0] for _ in range(4)][1:]))
    own = functools.partial(td.sweep, Cliff(), td.Sarsa(alpha=0.5), episodes=100, runs=10)
    report.row("The same with a user's own cliff", 1e3 * min([clock(own)[0] for _ in range(4)][1:]))
    greedy = SMALL_SWEEP.replace("runs=10", "runs=10, record='greedy_return'")
    report.row("A new process, recording `greedy_return`", best_process("-c", greedy))
    with tempfile.TemporaryDirectory() as folder:
        words = "sweep cliff-walking --agent sarsa --alpha 0.5 --episodes 100 --runs 10"
        command = "-m", "jaxtd", *words.split(), "--out", folder
        report.row("`jaxtd sweep` of 10 runs, with its files", best_process(*command))


def memory(report, scale):
    """Time and peak memory at Figure 6.3's run count and at ten times that."""
    title = "Expected Sarsa at one α for 100 episodes, in a new process"
    report.table(title, "Recording", "Runs", "Seconds", "Peak MB", "Result MB")
    ways = {"none": "record=()", "reduced curves": "record=('episode_return',), reduce=True"}
    for name, options in ways.items():
        for runs in (max(round(BOOK_RUNS * scale), 2) * times for times in (1, 10)):
            code = (
                "import jaxtd as td; "
                "print(td.sweep(td.envs.CliffWalking(), td.ExpectedSarsa(alpha=0.5), "
                f"episodes=100, runs={runs}, progress=False, {options}).nbytes)"
            )
            seconds, peak, output = in_new_process("-c", code)
            report.row(name, runs, seconds, peak, int(output) / 1e6)


SECTIONS = {
    section.__name__: section
    for section in (
        baselines, figure, agents, beyond, own, tiles, problems, sizes, workloads, recording,
        measures, settings, audit, cores, avx2, latency, memory,
    )
}  # fmt: skip
