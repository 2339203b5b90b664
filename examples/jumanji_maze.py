"""A maze from jumanji, whose time limit is kept apart from termination."""

from jumanji.environments import Maze
from jumanji.environments.routing.maze.generator import ToyGenerator

import jaxtd as td

# jumanji reports its own time limit as a termination, so that limit is put out of reach. The
# generator must give the same walls and goal each time, or the position would not be a state.
MAZE = Maze(ToyGenerator(), time_limit=2**31 - 1)


class JumanjiMaze(td.Env):
    """Up, right, down or left, for +1 at the goal."""

    max_episode_steps: int = 100

    num_states = MAZE.num_rows * MAZE.num_cols
    num_actions = int(MAZE.action_spec.num_values)

    def reset(self, key):
        return MAZE.reset(key)[0]

    def step(self, state, action, key):
        state, timestep = MAZE.step(state, action)  # Its state has a key of its own.
        return td.Step(state, timestep.reward, timestep.discount == 0)

    def index(self, state):
        return state.agent_position.row * MAZE.num_cols + state.agent_position.col

    def legal_actions(self, state):
        return state.action_mask
