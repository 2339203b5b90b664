"""`td.combine` against the one larger sweep."""

import optax
import pytest
import xarray as xr
from sweep_problems import Conveyor, Corridor

import jaxtd as td

pytestmark = pytest.mark.traced_once

WAYS = [
    {"episodes": 12},
    {"steps": 70},
    {"steps": 70, "every": 20, "reduce": True, "on_failure": "mark"},
]


def sarsa(*alphas):
    return td.Sarsa(alpha=td.vary(alphas))


def configured(*alphas):
    return td.Sarsa(**td.vary_together("config", alpha=alphas, epsilon=[x / 2 for x in alphas]))


FIXED, RANDOM = td.QLearning(alpha=0.3), td.per_run(lambda run: td.envs.RandomMDP(4, 2, run))
# Each is the whole, and then how its parts differ from it.
CASES = {
    "runs": [{}, {"runs": range(1, 4)}, {"runs": [0]}, {"runs": [5, 4]}],
    "values": [{"agent": sarsa(0.1, 0.3, 0.5)}, {"agent": sarsa(0.1, 0.5)}, {"agent": sarsa(0.3)}],
    "both": [
        {},
        {"agent": sarsa(0.1)},
        *({"agent": sarsa(0.5), "runs": x} for x in (2, range(2, 6))),
    ],
    "an agent that lacks the axis": [
        {"agent": {"S": sarsa(*x), "Q": FIXED}} for x in ([0.1, 0.5], [0.1], [0.5])
    ],
    "agents": [
        {"agent": {"S": sarsa(0.1, 0.5), "Q": FIXED, "T": sarsa(0.3)}},
        {"agent": {"S": sarsa(0.1, 0.5)}},
        {"agent": {"Q": FIXED, "T": sarsa(0.3)}},
    ],
    "environments": [
        {"env": {name: Corridor(size=len(name)) for name in x}}
        for x in (["abc", "abcde"], ["abc"], ["abcde"])
    ],
    "configurations": [{"agent": configured(*x)} for x in ([0.5, 0.1, 0.3], [0.5, 0.1], [0.3])],
    "per run": [{"env": RANDOM, "runs": x} for x in (6, 2, range(2, 6))],
}


def sweep(**changes):
    return td.sweep(**{"env": Corridor(), "agent": sarsa(0.1, 0.5), "runs": 6, **changes})


@pytest.mark.routine("episodes|reduce")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_parts_add_up_to_the_whole(case, way, tmp_path):
    whole, first, *others = (sweep(**way, **changes) for changes in CASES[case])
    td.save(first, tmp_path / "first.nc")
    joined = td.combine([td.load(tmp_path / "first.nc"), *others])
    assert joined.attrs == whole.attrs
    for name in whole.variables:
        assert (joined[name].dims, joined[name].dtype) == (whole[name].dims, whole[name].dtype)
    if "reduce" in way:
        xr.testing.assert_allclose(joined, whole, rtol=1e-12, atol=1e-12)
    else:
        xr.testing.assert_identical(joined, whole)


def test_a_part_that_marks_failures_joins_one_that_had_none():
    safe, marked = sweep(episodes=12, runs=[0, 1]), {"episodes": 12, "on_failure": "mark"}
    joined = td.combine([safe, sweep(runs=[2], **marked)])
    xr.testing.assert_equal(joined, sweep(runs=3, **marked))


def test_selections_go_back_together():
    whole = sweep(episodes=12)
    assert td.combine([whole.sel(alpha=0.5), whole.sel(alpha=[0.1])]).identical(whole)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"runs": range(5, 9)}, "repeats runs"),
        ({"seed": 1}, "seed=1, not 0"),
        ({"episodes": 13}, "episodes=13"),
        ({"every": 2}, "every=2"),
        ({"record": "q"}, "do not both have episode_length"),
        ({"env": Corridor(slip=0.2)}, "the environment's slip"),
        ({"env": Conveyor()}, "the environment's class"),
        ({"agent": td.Sarsa(alpha=0.3)}, "Sarsa's alpha.*td.vary"),
        ({"agent": sarsa(0.3)}, "lack runs"),
    ],
)
def test_parts_that_do_not_belong_together(changes, message):
    with pytest.raises(ValueError, match=message):
        td.combine([sweep(episodes=12), sweep(**{"episodes": 12, "runs": range(6, 9)} | changes)])


def test_a_reduced_part_cannot_be_cut_by_run():
    whole = sweep(episodes=12, reduce=True)
    with pytest.raises(ValueError, match="of other runs"):
        td.combine([whole.isel(run=slice(3)), whole.isel(run=slice(3, None))])


def test_functions_that_hold_other_values_are_other_fields():
    def scheduled(start):
        return td.Sarsa(
            alpha=td.schedules.Custom(optax.linear_schedule(start, 0, 9), clock="episode")
        )

    def mdps(states):
        return td.per_run(lambda run: td.envs.RandomMDP(states, 2, run))

    for name, make, values in (("agent", scheduled, (0.1, 0.9)), ("env", mdps, (4, 5))):
        first, same, other = (
            sweep(episodes=3, runs=[run], **{name: make(values[run // 2])}) for run in range(3)
        )
        assert td.combine([first, same]).sizes["run"] == 2
        with pytest.raises(ValueError, match="differs from an earlier one"):
            td.combine([first, other])


def test_agents_with_configurations_of_their_own():
    def both(runs):
        own = {"a": configured(0.1, 0.2), "b": configured(0.3)}
        return td.combine(sweep(agent={x: own[x]}, episodes=3, runs=runs) for x in own)

    joined = td.combine([both(2), both(range(2, 4))])
    assert joined.identical(both(4))
    assert joined.tried.values.tolist() == [[True, True, False], [False, False, True]]
