"""Which steps of a run an animation shows: a few stretches in full, and glimpses between them."""

import numpy as np

MOST_UNCUT = 200
"""A run of up to this many steps is shown whole."""
EARLY_SCENES, SCENE_STEPS, LAST_SCENE_STEPS = 5, 24, 60
GLIMPSES = 8


def choose_steps(lengths: np.ndarray, total: int) -> np.ndarray:
    """Return the steps to show, from 1, of a run of `total` whose episodes had these `lengths`.

    Scenes are spaced geometrically, since most is learned early. Each begins with an episode
    if one is near. The last is the last episode that ended, and the run's last step closes.
    """
    if total <= MOST_UNCUT:
        return np.arange(1, total + 1)
    ends = np.cumsum(lengths, dtype=np.int64)
    starts = np.concatenate([[0], ends])

    def scene(first: int, longest: int) -> np.ndarray:
        end = min([first + longest, total, *ends[np.searchsorted(ends, first, "right") :][:1]])
        return np.arange(first, end) + 1

    marks = np.geomspace(4 * SCENE_STEPS, total, EARLY_SCENES).astype(int)
    scenes = [scene(0, SCENE_STEPS)]
    for mark, following in zip(marks, marks[1:], strict=False):
        near = starts[np.searchsorted(starts, mark) : np.searchsorted(starts, following)]
        scenes.append(scene(near[0] if len(near) else mark, SCENE_STEPS))
    if len(ends):
        scenes.append(scene(starts[-2], LAST_SCENE_STEPS))
    if not len(ends) or total - ends[-1] > LAST_SCENE_STEPS:
        scenes.append(scene(total - SCENE_STEPS, SCENE_STEPS))
    steps = np.unique(np.concatenate([*scenes, [total]]))
    glimpses = np.geomspace(steps[:-1], steps[1:], GLIMPSES + 2).round().astype(int)
    return np.union1d(steps, glimpses)
