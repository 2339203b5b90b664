import gc
import itertools
import os
import re
import signal

import pytest

# A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# XLA's last bits differ on a GPU, and the tests bring their own cards.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

# Tracing makes millions of objects that last, and the collector would keep going over them.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run the slow cases too")


def pytest_collection_modifyitems(config, items):
    if config.getoption("exhaustive"):
        return
    tests = itertools.groupby(sorted(items, key=name_of), name_of)
    kept = {case for _, cases in tests for case in routine(list(cases))}
    config.hook.pytest_deselected(items=[x for x in items if x not in kept])
    items[:] = [x for x in items if x in kept]


def name_of(case):
    return case.nodeid.partition("[")[0]


def routine(cases):
    """Return a test's usual cases. A pattern that has ceased to match hides none."""
    sample = cases[0].get_closest_marker("routine")
    cases = [x for x in cases if not x.get_closest_marker("exhaustive")]
    return [x for x in cases if sample and re.search(sample.args[0], x.callspec.id)] or cases


def pytest_make_parametrize_id(val):
    """Name a dict of options by its keys, so that no pattern picks a case by its position."""
    return ",".join(map(str, val)) or None if isinstance(val, dict) else None


@pytest.fixture(autouse=True, scope="module")
def xla_effort(request):
    """XLA compiles quickly, except for files that hold it to exact bits or run it for long."""
    import jax

    from jaxtd.runs import programs
    from jaxtd.runs.memo import Memo

    optimized = request.node.get_closest_marker("optimized_xla") is not None
    jax.config.update("jax_disable_most_optimizations", not optimized)
    if optimized:  # No cache knows of that setting.
        jax.clear_caches()
        programs._trace_ours.cache_clear()
        programs._by_digest = Memo()
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True, scope="module")
def shared_traces(request):
    """In files whose own classes never change, trace those once, as jaxtd's are."""
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("traced_once"):
            patch.setattr("jaxtd.runs.blueprint.Blueprint.has_users_code", lambda _: False)
        yield


def pytest_sessionfinish():
    gc.freeze()  # pytest's last collections would take seconds.
