"""Run a test on each engine."""

import pytest

both_engines = pytest.mark.parametrize("engine", ["kernel", "xla"])
xla_if_exhaustive = pytest.mark.parametrize(
    "engine", ["kernel", pytest.param("xla", marks=pytest.mark.exhaustive)]
)
