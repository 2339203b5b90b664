import types

import pytest

from jaxtd.system import jax_internals


def test_a_piece_that_has_gone_is_an_error():
    with pytest.raises(ImportError, match="has no jax:vanished, which jaxtd needs"):
        jax_internals.find("jax:vanished")
    with pytest.raises(ImportError, match="const_args"):
        jax_internals.lower(types.SimpleNamespace(lower=lambda **_: object()))
