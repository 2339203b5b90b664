import numpy as np

from jaxtd.kernel.back.cpu import zeros


def test_memory_is_reused_only_after_its_last_view_and_comes_back_zeroed(monkeypatch):
    monkeypatch.setattr(zeros, "_idle", {})
    view = zeros.aligned_zeros((300, 200), np.float32)[:-1].T
    view[:], address = 7, view.ctypes.data
    other = zeros.aligned_zeros((300, 200), np.float32)
    assert not np.shares_memory(view, other) and (view == 7).all()
    del view
    again = zeros.aligned_zeros((299, 200), np.int32)
    assert again.ctypes.data == address and address % 64 == 0
    assert not again.any()


def test_the_longest_idle_memory_makes_way_for_the_latest(monkeypatch):
    monkeypatch.setattr(zeros, "_idle", {})
    monkeypatch.setattr(zeros, "usable_cores", lambda: 1)
    earlier = [zeros.aligned_zeros((10**7,), np.uint8) for _ in range(3)]
    del earlier
    assert [block.size for block in zeros._idle.values()] == [2**24] * 2
    zeros.aligned_zeros((10**6,), np.uint8)
    assert [block.size for block in zeros._idle.values()] == [2**24, 2**20]
