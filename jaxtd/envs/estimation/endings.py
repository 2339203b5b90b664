"""Telling an environment's own time limit from the ends that its states bring."""

from collections import Counter

from jaxtd.envs.estimation.tally import Outcome

WITNESSES = 3
"""The episodes that must be cut at one length before that counts as a limit."""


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

    def own_limit(self, counts: dict[Outcome, int]) -> tuple[int | None, dict[Outcome, int]]:
        """Return the limit, if there is one, and the counts without what only it caused.

        At its last step an environment may add a penalty, or claim to have terminated. That step
        is left out whatever its outcome, so the rest stay a fair sample.
        """
        if self.passed >= self.longest:
            return None, counts
        earlier = dict(Counter(counts) - self.last_steps)
        tried = {outcome[:2] for outcome in earlier}
        unable_to_end = tried - {outcome[:2] for outcome in earlier if outcome[-1]}
        false_ends = sum(n for x, n in self.last_steps.items() if x[-1] and x[:2] in unable_to_end)
        if false_ends >= WITNESSES:
            return self.longest, earlier
        if self.cut_at_longest >= WITNESSES:
            only_then = {x: n for x, n in self.last_steps.items() if x[:2] not in tried}
            return self.longest, earlier | only_then
        return None, counts
