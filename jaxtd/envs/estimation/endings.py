"""Telling an environment's own time limit from the ends that its states bring."""

import math
from collections import Counter

from jaxtd.envs.estimation.tally import Outcome

WITNESSES = 3
"""The episodes that must be cut at one length before that counts as a limit."""
SURPRISE = math.log(10_000)
"""Terminations at one step that are less likely than 1 in this are the work of a clock."""


class Endings:
    """How the longest episodes ended."""

    def __init__(self) -> None:
        self.longest = self.passed = self.cut_at_longest = self.cut = 0
        self.last_steps: Counter[Outcome] = Counter()

    def note_passed(self, age: int) -> None:
        """Note that an episode was still going after so many steps."""
        if age > self.passed:
            self.passed = age

    def note_end(self, age: int, outcome: Outcome, truncated: bool) -> None:
        if age > self.longest:
            self.longest, self.cut_at_longest, self.last_steps = age, 0, Counter()
        cut = truncated and not outcome[-1]
        self.cut += cut
        if age == self.longest:
            self.last_steps[outcome] += 1
            self.cut_at_longest += cut

    def judge(
        self, counts: dict[Outcome, int], wrapped_limit: int | None
    ) -> tuple[int | None, dict[Outcome, int], list[str]]:
        """Return the time limit, the counts without what only it caused, and notes for the user.

        At its last step an environment may add a penalty, or claim to have terminated. That step
        is left out whatever its outcome, so the rest stay a fair sample.
        """
        earlier = dict(Counter(counts) - self.last_steps)
        tried = {outcome[:2] for outcome in earlier}
        limit, notes, none_longer = wrapped_limit, [], self.passed < self.longest
        if none_longer and not self.cut_at_longest and self._surprise(earlier) > SURPRISE:
            limit, counts = self.longest, earlier
            notes.append(
                f"It says terminated at step {limit:,} wherever it is. That is kept as a time "
                "limit, without any reward for running out of time."
            )
        elif none_longer and self.cut_at_longest >= WITNESSES:
            only_then = {x: n for x, n in self.last_steps.items() if x[:2] not in tried}
            limit, counts = self.longest, earlier | only_then
            left_out, rewards = self.last_steps.keys() - counts.keys(), {x[3] for x in earlier}
            certain, few = len(earlier) == len(tried), len(rewards) < len(earlier)
            if any(certain or (few and x[3] not in rewards) for x in left_out):
                notes.append(f"What it does differently at step {limit:,} is left out.")
        if irregular := self.cut - self.cut_at_longest * (limit == self.longest):
            notes.append(
                f"It truncated {irregular:,} episodes at no fixed length. In the table they go on."
            )
        return limit, counts, notes

    def _surprise(self, earlier: dict[Outcome, int]) -> float:
        """Return −log of the chance that every last step would terminate, going by earlier ones."""
        tries: Counter[tuple[int, int]] = Counter()
        ends: Counter[tuple[int, int]] = Counter()
        for (state, action, _, _, terminated), times in earlier.items():
            tries[state, action] += times
            ends[state, action] += times * terminated
        last = self.last_steps.elements()
        each = [math.log((tries[x[:2]] + 1) / (ends[x[:2]] + 1)) for x in last]
        return sum(each) - max(each)  # Some episode had to be the longest.
