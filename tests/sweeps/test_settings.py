"""Ways to build the table of settings. Each row must give what it gives alone."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from marks import xla_if_exhaustive
from matplotlib.figure import Figure
from sweep_problems import SARSA, Conveyor, Corridor, Pays, assert_same_bits

import jaxtd as td
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request

pytestmark = pytest.mark.traced_once

TD0 = td.TD0(alpha=0.5)


@pytest.mark.parametrize(
    ("values", "pay"),
    [
        ([1, 2, 3], lambda k: 2**-k),
        ([False, True], lambda flag: 5.0 if flag is True else ~flag),
        ([100_000, 2**40], lambda n: n * n / 1e10),
        ([1, 2.5], lambda x: 1.0 if isinstance(x, int) else x),
        (np.float32([0.9999999, 0.5]), lambda x: 1 - x),
        (jnp.linspace(0.1, 1, 19), lambda x: x * 2**24 % 64),
        ([1 + 2**-24 + 1e-15, 1.0], lambda x: (x - 1) * 2**24),
    ],
)
@pytest.mark.filterwarnings("ignore:Bitwise inversion")
def test_a_value_acts_as_it_does_alone_and_its_label_too(values, pay):
    class Field(Pays):
        x: object

        def pay(self, key):
            return pay(self.x)

    def paid(x):
        return td.sweep(Field(x), TD0, episodes=1, record=()).mean_return

    varied = paid(td.vary(values)).sel(run=0)
    for k in range(0, len(values), 1 + len(values) // 4):
        assert varied[k] == paid(values[k]).item()
        if not isinstance(values[k], int):
            assert varied[k] == paid(varied.x[k].item()).item()


def test_one_grid_is_whole_in_one_field_and_real_in_another():
    def sweep(n):
        agent = td.TD0(alpha=td.schedules.Linear(0.5, 0.1, n, clock="episode"))
        return td.sweep(td.envs.RandomWalk(size=n), agent, episodes=9)

    assert_same_bits(sweep(td.vary([5, 19], name="n")).sel(n=19), sweep(19))


def test_a_grid_cannot_pass_for_one_value():
    class Decides(Pays):
        bonus: bool

        def __init__(self, level):
            self.bonus = level == 2

    class Static(Pays):
        level: int = eqx.field(static=True)

    for make in (Decides, Static, lambda x: td.envs.WindyGridworld(king_moves=x)):
        with pytest.raises((TypeError, ValueError), match="vary|king_moves"):
            make(td.vary([1, 2]))


def test_configurations():
    columns = {"alpha": [0.5, 0.0001, 0.5], "epsilon": [0.1, 0.2, 0.3], "size": [4, 5, 4]}
    grids = td.vary_together("config", **columns)
    env, agent = Corridor(size=grids.pop("size")), td.Sarsa(**grids, gamma=td.vary([0.9, 1]))
    ds = td.sweep(env, agent, episodes=9, runs=4)
    assert ds.steps.dims == ("config", "gamma", "run")
    assert {name: ds[name].values.tolist() for name in columns} == columns
    alone = td.sweep(Corridor(), td.Sarsa(alpha=0.0001, epsilon=0.2), episodes=9, runs=4)
    assert_same_bits(ds.sel(config=1, gamma=1), alone)
    assert len(td.replay(env, agent, ds.sel(config=2, gamma=0.9, run=3))) == ds.steps[2, 0, 3]


def test_each_agent_takes_its_own_fields_of_the_configurations():
    def search(alpha, epsilon, gamma):
        fields = td.vary_together("config", alpha=alpha, epsilon=epsilon, gamma=gamma)
        agents = {
            x: td.Sarsa(alpha=fields["alpha"], **{x: fields[x]}) for x in ("epsilon", "gamma")
        }
        return td.sweep(Corridor(), agents, episodes=9, runs=4)

    ds = search([0.5, 0.2], [0.3, 0.4], [0.9, 0.8])
    alone = td.sweep(Corridor(), td.Sarsa(alpha=0.2, gamma=0.8), episodes=9, runs=4)
    assert_same_bits(ds.sel(agent="gamma", config=1), alone)
    assert "epsilon" not in repr(td.stats.best(ds.mean_return.sel(agent="gamma")))
    drawn = td.plot.sensitivity(ds.mean_return, "gamma", ax=Figure().subplots()).lines
    assert [len(line.get_xdata()) for line in drawn] == [0, 2]
    assert td.combine([search([0.5], [0.3], [0.9]), search([0.2], [0.4], [0.8])]).identical(ds)


def test_configurations_that_do_not_fit():
    with pytest.raises(ValueError, match="lists of one length"):
        td.vary_together("config", alpha=[0.1], epsilon=[0.1, 0.2])
    first, second = (td.Sarsa(**td.vary_together("config", alpha=[0.1, x])) for x in (0.2, 0.3))
    for other, message in ((second, "configurations along 'config' differ"), (SARSA, "coordinate")):
        with pytest.raises(ValueError, match=message):
            td.sweep(Corridor(), {"a": first, "b": other}, episodes=1)


@pytest.mark.parametrize("reduce", [False, True])
def test_a_grid_for_each_agent(reduce):
    agents = {
        "a": td.Sarsa(alpha=td.vary([0.5, 0.1])),
        "b": td.QLearning(alpha=td.vary([0.3, 0.5])),
    }
    ds = td.sweep(Corridor(), agents, episodes=9, runs=4, reduce=reduce)
    assert ds.alpha.values.tolist() == [0.1, 0.3, 0.5]
    assert ds.tried.values.tolist() == [[True, False, True], [False, True, True]]
    assert ds.q.sel(agent="a", alpha=0.3).isnull().all() and ds.steps.count() == 16
    for name, agent in agents.items():
        alone = td.sweep(Corridor(), agent, episodes=9, runs=4, reduce=reduce)
        for variable in alone.data_vars:
            np.testing.assert_array_equal(
                ds[variable].sel(agent=name, alpha=alone.alpha), alone[variable]
            )


def test_a_dict_of_environments():
    envs = {"corridor": Corridor(slip=td.vary([0.1, 0.4])), "cliff": td.envs.CliffWalking()}
    ds = td.sweep(envs, {"Sarsa": SARSA}, episodes=5, runs=3)
    assert ds.steps.dims == ("env", "agent", "slip", "alpha", "run")
    assert ds.unused_axes.values.tolist() == [[""], ["slip"]]
    alone = td.sweep(envs["corridor"], {"Sarsa": SARSA}, episodes=5, runs=3)
    assert_same_bits(ds.sel(env="corridor", state=range(5), action=range(2)), alone)
    run = ds.sel(env="cliff", agent="Sarsa", slip=0.4, alpha=0.5, run=2)
    assert td.replay(envs, {"Sarsa": SARSA}, run).reward.sum() == run.total_reward


class Priced(Conveyor):
    prices: np.ndarray = None

    def step(self, state, action, key):
        return super().step(state, action, key)._replace(reward=jnp.asarray(self.prices)[state])


@pytest.mark.parametrize(
    "make", [lambda k: td.envs.RandomMDP(6, 2, k), lambda k: Priced(prices=np.ones(8) * k)]
)
def test_environments_that_differ_only_in_arrays_share_a_program(make):
    jobs = make_jobs(parse_request({str(k): make(k) for k in range(3)}, TD0, episodes=1))
    assert len({job.traced for job in jobs}) == 1
    assert len(make_jobs(parse_request(td.per_run(make), SARSA, episodes=1, runs=20))) == 1


@xla_if_exhaustive
def test_each_run_in_its_own_environment(engine):
    def make(run):
        return td.envs.RandomMDP(5 + run % 2, 2, seed=run)

    options = {"episodes": 9, "record": ["rms_error", "q"], "engine": engine}
    ds = td.sweep(td.per_run(make), SARSA, runs=[8, 3, 5, 2], **options)
    for run in (5, 2):
        assert_same_bits(
            ds.sel(run=[run]).dropna("state"), td.sweep(make(run), SARSA, runs=[run], **options)
        )
    assert len(td.replay(td.per_run(make), SARSA, ds.sel(alpha=1, run=3))) == ds.steps[2, 1]
    reduced = td.sweep(td.per_run(make), SARSA, runs=[8, 3, 5, 2], reduce=True, **options)
    np.testing.assert_allclose(reduced.rms_error_mean, ds.rms_error.mean("run"), rtol=1e-6)


def test_a_runs_own_environment_may_have_varied_fields():
    def make(run):
        return Conveyor(reward=td.vary([1, 2]), length=run + 1)

    ds = td.sweep(td.per_run(make), TD0, episodes=1, runs=2)
    assert ds.mean_return.values.tolist() == [[1, 2], [2, 4]]


@pytest.mark.exhaustive
def test_intervals_over_random_mdps_have_their_coverage():
    """Rewards are symmetric about 0, so that is a uniform policy's mean over all such MDPs."""
    mdps = td.per_run(lambda run: td.envs.RandomMDP(4, 2, seed=run))
    returns = td.sweep(mdps, TD0, episodes=20, runs=4_000, record=()).mean_return.values
    intervals = [td.stats.mean_interval(group) for group in returns.reshape(200, 20)]
    assert 0.91 <= np.mean([x.low < 0 < x.high for x in intervals]) <= 0.99


def test_agents_meet_the_same_environment_even_if_it_is_drawn_at_random():
    seeds = iter(range(99))
    mdps = td.per_run(lambda run: td.envs.RandomMDP(4, 2, next(seeds)))
    ds = td.sweep(mdps, {"a": TD0, "b": TD0}, episodes=3, runs=3)
    assert_same_bits(ds.sel(agent="a"), ds.sel(agent="b"))


def test_a_replay_needs_no_value_for_an_axis_that_its_agent_lacks():
    agents = {"a": SARSA, "b": td.Sarsa(alpha=td.vary([0.1])), "c": td.Sarsa(alpha=0.3)}
    ds = td.sweep(Corridor(), agents, episodes=3).sel(run=0)
    assert len(td.replay(Corridor(), agents, ds.sel(agent="c"))) == ds.steps.sel(agent="c")[0]
    with pytest.raises(ValueError, match="was not run at"):
        td.replay(Corridor(), agents, ds.sel(agent="b", alpha=0.5))
