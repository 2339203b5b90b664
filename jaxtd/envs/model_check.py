"""Testing an environment's `model()` against its steps."""

from typing import Any

import numpy as np

from jaxtd.core.model import Model, checked_model
from jaxtd.envs.explorer import Explorer, Samples, joined

_RETEST_BATCHES = 50
_SUSPECTS = 3
_FALSE_ALARM = 1e-9
"""How unlikely a sample must be under the model to count against it."""


def check_model(model: Model, explorer: Explorer, samples: Samples) -> None:
    model = checked_model(model)

    def disagree(what: str) -> ValueError:
        return ValueError(
            f"{explorer.name}.model() disagrees with {what}. Mend whichever is wrong, or subclass "
            "td.envs.FiniteEnv, which derives both from one definition"
        )

    shape = (explorer.env.num_states, explorer.env.num_actions)
    if model.legal.shape != shape:
        raise disagree(f"num_states and num_actions: it is {model.legal.shape}, not {shape}")
    for row in samples.row[(samples.legal != model.legal[samples.row]).any(-1)][:1]:
        raise disagree(f"legal_actions in state {row}")

    rows = np.concatenate([explorer.starts() for _ in range(_RETEST_BATCHES)])
    counts = np.bincount(rows, minlength=shape[0])
    chance = _binomial_tail(counts, len(rows), model.start)
    if chance[row := chance.argmin()] < _FALSE_ALARM / shape[0]:
        share = counts[row] / len(rows)
        raise disagree(
            f"reset: state {row} has probability {share:.3g}, not {model.start[row]:.3g}"
        )

    # The first look has few samples of each action, so it only picks those to try again.
    for state, action, _, _ in _oddities(model, samples):
        again = joined([explorer.sample([state], action) for _ in range(_RETEST_BATCHES)])
        for _, _, likelihood, finding in _oddities(model, again):
            if likelihood < _FALSE_ALARM:
                raise disagree(f"step from state {state}, action {action}: {finding}")


def _oddities(model: Model, samples: Samples) -> list[tuple[int, int, float, str]]:
    """Return the states and actions whose frequencies or rewards are least likely in the model."""
    import scipy.stats

    landing = np.where(samples.terminated, -1, samples.next_row)
    sizes = (*model.legal.shape, len(model.start) + 1)
    codes = np.ravel_multi_index((samples.row, samples.action, landing + 1), sizes)
    _, first, group, count = np.unique(codes, True, True, True)
    state, action, landing = samples.row[first], samples.action[first], landing[first]
    pair = np.unique(codes[first] // sizes[-1], return_inverse=True)[1]
    total = np.bincount(pair, count)[pair]

    listed = np.where(model.terminated[state, action], -1, model.next_state[state, action])
    weights = model.probability[state, action] * (listed == landing[:, None])
    probability = weights.sum(-1)
    frequency_chance = _binomial_tail(count, total, probability)

    weights /= np.maximum(probability, 1e-300)[:, None]
    rewards = model.reward[state, action]
    expected = (weights * rewards).sum(-1)
    mean = np.bincount(group, samples.reward) / count
    variance = np.maximum(
        np.bincount(group, (samples.reward - mean[group]) ** 2) / count,
        (weights * (rewards - expected[:, None]) ** 2).sum(-1),
    )
    rounding = 1e-5 * abs(expected) + 1e-6
    surprise = abs(mean - expected) / (np.sqrt(variance / count) + rounding)
    reward_chance = np.where(
        count >= 8, 2 * scipy.stats.t.sf(surprise, np.maximum(count - 1, 1)), 1
    )

    def finding(i: int) -> str:
        event = "ending the episode" if landing[i] < 0 else f"reaching state {landing[i]}"
        if frequency_chance[i] <= reward_chance[i] or probability[i] == 0:
            return f"{event} has probability {count[i] / total[i]:.3g}, not {probability[i]:.3g}"
        return f"{event} pays {mean[i]:.6g} on average, not {expected[i]:.6g}"

    chance = np.minimum(frequency_chance, reward_chance)
    worst = np.argsort(chance, stable=True)[:_SUSPECTS]
    return [(int(state[i]), int(action[i]), chance[i], finding(i)) for i in worst]


def _binomial_tail(count: Any, total: Any, probability: np.ndarray) -> np.ndarray:
    import scipy.stats

    law = scipy.stats.binom(total, np.clip(probability, 0, 1))
    return np.minimum(law.cdf(count), law.sf(count - 1))
