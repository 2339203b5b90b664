"""The examples that wrap pgx and jumanji, against the real packages."""

import numpy as np
import pytest

import jaxtd as td


@pytest.mark.exhaustive
def test_pgx_game_has_the_known_odds_and_is_learned():
    pytest.importorskip("pgx")
    from examples.pgx_game import PgxTicTacToe

    td.check_env(PgxTicTacToe(), steps=20_000)
    agent = td.QLearning(alpha=0.3, epsilon=td.vary([1.0, 0.0]))
    ds = td.sweep(PgxTicTacToe(), agent, episodes=5_000, runs=8, engine="kernel")
    # Between random players the first wins 737 games in 1,260 and loses 363.
    random_play = float(ds.mean_return.sel(epsilon=1).mean())
    assert random_play == pytest.approx((737 - 363) / 1260, abs=0.02)
    assert ds.episode_return.sel(epsilon=0)[:, -500:].mean() > 0.85
    assert ds.episode_length.max() == 5


@pytest.mark.exhaustive
def test_jumanji_maze_bootstraps_through_its_time_limit():
    pytest.importorskip("jumanji")
    from examples.jumanji_maze import JumanjiMaze

    td.check_env(JumanjiMaze(), steps=20_000)
    agent = td.QLearning(alpha=1.0, gamma=0.9, epsilon=1.0)
    ds = td.sweep(JumanjiMaze(), agent, steps=20_000, runs=4, record="q", engine="kernel")
    assert (ds.truncations > 50).all()
    # The goal is 3 down, 2 right, 3 up and 2 right. Only down is open at the start.
    np.testing.assert_allclose(ds.q.sel(state=0), [[np.nan, np.nan, 0.9**9, np.nan]] * 4, 1e-5)
    # A time limit taken for an end would have left a 0 wherever it last fell.
    floor = [0, 2, 3, 5, 7, 10, 12, 13, 14, 15, 16, 17, 20, 21, 22, 23, 24]
    assert (ds.q.sel(state=floor).fillna(1) > 0).all()
