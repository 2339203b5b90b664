"""The book's problems, and ways to bring in your own."""

from jaxtd.envs.access_control import AccessControl
from jaxtd.envs.estimation import EstimatedMDP, estimate
from jaxtd.envs.finite import FiniteEnv
from jaxtd.envs.gridworld import CliffWalking, DynaMaze, GridWorld, WindyGridworld
from jaxtd.envs.gym import NoTable, from_gymnasium
from jaxtd.envs.gymnax import from_gymnax
from jaxtd.envs.maximization_bias import MaximizationBias
from jaxtd.envs.mountain_car import MountainCar
from jaxtd.envs.random_mdp import RandomMDP
from jaxtd.envs.random_walk import RandomWalk
from jaxtd.envs.switching import Switching
from jaxtd.envs.tabular import TabularMDP

__all__ = [
    "AccessControl",
    "CliffWalking",
    "DynaMaze",
    "EstimatedMDP",
    "FiniteEnv",
    "GridWorld",
    "MaximizationBias",
    "MountainCar",
    "NoTable",
    "RandomMDP",
    "RandomWalk",
    "Switching",
    "TabularMDP",
    "WindyGridworld",
    "estimate",
    "from_gymnasium",
    "from_gymnax",
]
