"""A sample of `scripts/fuzz.py`."""

import pytest

from jaxtd.engines.audit.reference import Way
from jaxtd.kernel.front.operations import OPERATIONS
from scripts.fuzzing.comparison import find_fault, shrink
from scripts.fuzzing.programs import generate


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(3))
def test_both_engines_agree_with_a_plain_loop(seed, monkeypatch):
    # The audit's quickest way must be right by itself, or every sweep would pay for the others.
    monkeypatch.setattr("jaxtd.engines.audit.rehearsal.Way", [Way.COMPILING_LONG_LOOPS])
    assert find_fault(generate(seed).source(), seed) is None


def test_a_fault_is_found(monkeypatch):
    monkeypatch.setitem(OPERATIONS, "maximum", OPERATIONS["minimum"])
    assert "is wrong on the kernel" in find_fault(generate(4).source(), 4, ["kernel"])


def test_shrinking_keeps_only_what_fails():
    def fails(program):
        return "lax.fori_loop" in program.source()

    large = next(x for x in map(generate, range(99)) if x.source().count("lax.fori_loop") > 2)
    small = shrink(large, fails)
    ((loop,),) = filter(None, (small.step, small.learn))
    assert (loop.kind, loop.bodies) == ("fori", ((),))
