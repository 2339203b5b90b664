"""`jaxtd sweep` on environments that have no table, by id, file and module."""

import sys
from pathlib import Path

import gymnasium
import pytest

import jaxtd as td
from jaxtd.cli import main
from jaxtd.cli.parsing import build_env

HALL = """
import gymnasium

class Hall(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.observation_space = length, gymnasium.spaces.Discrete(length + 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += action
        return self.place, -1, self.place == self.length, False, {}

def short_hall(length):
    return gymnasium.wrappers.TimeLimit(Hall(length), 20)

if __name__ == "users_hall":
    gymnasium.register("UsersHall-v0", Hall, max_episode_steps=20)
if __name__ == "__main__":
    raise SystemExit("the script's own training")
"""
QUICK = "estimate-steps=2000"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("users_hall.py").write_text(HALL)
    yield
    sys.modules.pop("users_hall", None)
    gymnasium.registry.pop("UsersHall-v0", None)


def test_a_file_is_estimated_and_swept(capsys):
    command = "sweep users_hall.py --agent q-learning --alpha 1 --epsilon 0 --episodes 40 --runs 2"
    assert main([*command.split(), "--record", "episode_return", "--env-option", QUICK]) == 0
    assert "Exact: " in capsys.readouterr().out
    assert (td.load("out/sweep.nc").episode_return[..., -1] == -3).all()


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        ("users_hall.py:Hall", None),
        ("users_hall.py:short_hall", 20),
        ("users_hall:Hall", None),
        ("users_hall:UsersHall-v0", 20),
    ],
)
def test_ways_to_name_it(given, limit):
    env = build_env(given, ["length=5", QUICK])
    assert (td.exact.solve(env).start_value, env.time_limit()) == (-5, limit)


def test_an_id_is_estimated_only_if_it_has_no_table(monkeypatch):
    monkeypatch.setitem(td.envs.estimate.__kwdefaults__, "steps", 2_000)
    assert isinstance(build_env("users_hall:UsersHall-v0", []), td.envs.EstimatedMDP)
    assert type(build_env("FrozenLake-v1", [])) is td.envs.TabularMDP


def test_a_jax_environment_in_a_file_is_taken_as_it_is():
    gambler = Path(__file__).parents[2] / "examples/gambler.py"
    assert td.exact.solve(build_env(str(gambler), ["heads=0.4"])).start_value == pytest.approx(0.16)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("users_hall.py:Hal", "['Hall']"),
        ("missing.py:Hall", "missing.py"),
        ("missing:Hall", "No module named 'missing'"),
        ("users_hall.py --env-option width=2", "width"),
        ("users_hall.py --env-option estimate-steps=3", "estimate-steps="),
        ("CartPole-v1", "whole numbers"),
    ],
)
def test_mistakes_get_one_line(given, message, capsys):
    assert main(f"sweep {given} --agent sarsa --alpha 0.5 --episodes 1".split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
