"""Random finite MDPs, for claims about problems in general."""

import numpy as np

from jaxtd.core.fields import require_between, require_count
from jaxtd.core.grids import grids_in
from jaxtd.core.model import Model, require_room
from jaxtd.envs.tabular import TabularMDP


class RandomMDP(TabularMDP):
    """An MDP drawn from `seed`. All of one size share compiled code, as `td.per_run` needs.

    Each action leads to `branching` states drawn at random, with probabilities drawn uniformly
    from the simplex, and pays a reward drawn once from N(0, 1). Each step ends the episode with
    probability `ending`, so 0 makes a continuing task. An episode starts in any state.
    """

    def __init__(
        self, states: int, actions: int, seed: int = 0, *, branching: int = 3, ending: float = 0.05
    ) -> None:
        if grids_in((states, actions, seed, branching, ending)):
            raise TypeError("RandomMDP takes no td.vary. Give sweep a dict of them, or td.per_run")
        pairs = require_count("states", states), require_count("actions", actions)
        branching = require_count("branching", branching)
        require_between("ending", ending, 0, 1)
        require_room((*pairs, branching + 1))
        # Unlike `Generator`, this class promises the same numbers in every NumPy.
        rng = np.random.RandomState(require_count("seed", seed, 0, 2**32 - 1))
        going_on = (1 - ending) * rng.dirichlet(np.ones(branching), pairs)
        model = Model(
            probability=np.pad(going_on, [(0, 0), (0, 0), (0, 1)], constant_values=ending),
            next_state=rng.randint(pairs[0], size=(*pairs, branching + 1), dtype=np.int32),
            reward=rng.normal(size=(*pairs, 1)),
            terminated=(np.arange(branching + 1) == branching)[None, None],
            start=np.full(pairs[0], 1 / pairs[0]),
            legal=np.ones(pairs, bool),
        )
        super().__init__(model)
