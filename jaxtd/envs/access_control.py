"""The queuing task of Example 10.2."""

from collections.abc import Sequence

import numpy as np

from jaxtd.core.fields import require_between, require_count
from jaxtd.core.grids import grids_in
from jaxtd.core.model import Model, as_numbers, require_room
from jaxtd.envs.tabular import TabularMDP


class AccessControl(TabularMDP):
    """Reject (0) or accept (1) the customer at the head of an endless queue. It never ends.

    A customer has each of the `priorities` with equal chance, and pays it if accepted, which takes
    a free server. Then each busy server comes free with `free_probability`. The state is
    `free servers * len(priorities) + the priority's place`, and at first every server is free.
    """

    def __init__(
        self,
        servers: int = 10,
        priorities: Sequence[float] = (1, 2, 4, 8),
        free_probability: float = 0.06,
    ) -> None:
        from scipy.stats import binom

        if grids_in((servers, priorities, free_probability)):
            raise TypeError("AccessControl takes no td.vary. Give sweep a dict of them")
        servers, pay = require_count("servers", servers), as_numbers("priorities", priorities)
        if pay.ndim != 1 or not pay.size:
            raise ValueError(f"priorities must be a list of numbers, not {priorities!r}")
        require_between("priorities", pay, table=True)
        require_between("free_probability", free_probability, 0, 1)
        count = (servers + 1) * len(pay)
        require_room((count, 2, count))

        free, place = np.divmod(np.arange(count), len(pay))
        left = (free[:, None] - [0, 1])[..., None]
        model = Model(
            probability=binom.pmf(free - left, servers - left, free_probability) / len(pay),
            next_state=np.arange(count)[None, None],
            reward=(pay[place, None] * [0, 1])[..., None],
            terminated=np.False_,  # type: ignore[arg-type]
            start=(free == servers) / len(pay),
            legal=left[..., 0] >= 0,
        )
        super().__init__(model)
