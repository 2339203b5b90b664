import jax
import jax.numpy as jnp
import numpy as np
import pytest
from linear_reference import tile_matrix

import jaxtd as td
from jaxtd.features import Active, Aggregation, Features, TileCoding, values

CAR, WALK = td.envs.MountainCar(), td.envs.RandomWalk(10)


def matrix(features, points, env=CAR):
    return values(env, features, np.eye(features.num_features), points).values


@pytest.mark.parametrize(
    "tilings, tiles, wrap",
    [(1, 4, False), (8, 3, False), (5, (2, 4, 3), (False, True, False)), (16, 2, True)],
)
def test_tiles_are_where_geometry_puts_them(tilings, tiles, wrap):
    low, high = [-1.25, 0, 100], [0.5, 2, 400]
    points = np.float32([*np.random.default_rng(0).uniform(low, high, (300, 3)), low, high])
    expected = tile_matrix(points.astype(float), low, high, tilings, tiles, wrap)
    np.testing.assert_array_equal(
        matrix(TileCoding(low, high, tilings, tiles, wrap), points), expected
    )


def test_an_angle_wraps_around():
    coder, angles = TileCoding(-np.pi, np.pi, 4, 6, wrap=True), np.array([0.3, 3.1, -3.1])
    x = matrix(coder, angles)
    np.testing.assert_array_equal(matrix(coder, angles + np.pi * np.array([-2, 4, 2])), x)
    assert (x[1] @ x[2], x[0] @ x[1]) == (3, 0)


@pytest.mark.parametrize("point", [[0.5001, 0], [-1.2001, 0], [0, 1e30], [np.nan, 0], [0, -np.inf]])
def test_a_point_outside_has_no_tile(point):
    with pytest.raises(ValueError, match="observation 1, .* is outside"):
        matrix(TileCoding(CAR.low, CAR.high), [CAR.high, point])


def test_groups_are_as_equal_as_can_be():
    groups = matrix(Aggregation(3), range(10), WALK).argmax(1)
    assert groups.tolist() == [0, 0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_a_subclass_may_rearrange_its_tiles():
    class Reversed(TileCoding):
        def active(self, observation):
            return Active(super().active(observation).indices[::-1])

    np.testing.assert_array_equal(*(matrix(x(0, 1), [0.3]) for x in (Reversed, TileCoding)))


def test_the_weights_of_a_grid_of_sizes():
    agent = td.TD0(alpha=0.1, features=Aggregation(td.vary([2, 5])))
    weights = td.sweep(WALK, agent, episodes=20, runs=2).weights
    assert weights.dims == ("groups", "run", "feature")
    found = values(WALK, Aggregation(2), weights.sel(groups=2), [0, 9])
    np.testing.assert_array_equal(found, weights.sel(groups=2, feature=[0, 1]))
    with pytest.raises(ValueError, match="weights are for 5 features"):
        values(WALK, Aggregation(2), weights, [0])
    with pytest.raises(ValueError, match="weights are for 2 features"):
        values(WALK, Aggregation(5), weights.sel(groups=2), [0])


def test_features_can_be_joined():
    class Joined(Features):
        parts: tuple
        num_features = 5

        def active(self, observation):
            first, second = (x.active(observation).indices for x in self.parts)
            return Active(jnp.hstack([first, 2 + second]))

    joined = Joined((Aggregation(2), TileCoding(0, 8, tilings=1, tiles=3)))
    assert matrix(joined, [0, 8], WALK).tolist() == [[1, 0, 1, 0, 0], [0, 1, 0, 0, 1]]
    with pytest.raises(ValueError, match="outside"):
        matrix(joined, [9], WALK)


def giving(active):
    return type("Own", (Features,), {"num_features": 3, "active": lambda self, x: active})()


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: TileCoding([0, 0], [1]), "low and high"),
        (lambda: TileCoding([0, 1], [1, 1]), "low must be below"),
        (lambda: TileCoding(0, np.inf), "high must be finite"),
        (lambda: TileCoding(0, 1, tilings=0), "tilings"),
        (lambda: TileCoding([0, 0], [1, 1], tiles=[4, 4, 4]), "tiles has 3 values"),
        (lambda: TileCoding(0, 1, tiles=2.5), "tiles"),
        (lambda: TileCoding(0, 1, wrap=1), "wrap"),
        (lambda: TileCoding(0, 1), "1 dimensions, but the observation"),
        (lambda: TileCoding([0] * 9, [1] * 9), r"9,298,091,736 \(37.2 GB a run\)"),
        (lambda: Aggregation(4), "use TileCoding"),
        (lambda: None, "needs features"),
        (lambda: giving(jnp.int32([0])), "Own.active must return"),
        (lambda: giving(Active([0.5])), "integers"),
        (lambda: giving(Active([0, 1], [1.0])), r"shape \(2,\)"),
        (lambda: giving(Active([0, 3])), "outside the range of the Own"),
        (lambda: giving(Active([0], [2.0])), "initial_value"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError, td.SweepError), match=message):
        td.sweep(CAR, td.Sarsa(alpha=0.1, initial_value=1, features=build()), steps=5)


@pytest.mark.exhaustive
def test_bounds_may_be_traced():
    def learned(high):
        agent = td.TD0(alpha=0.1, features=TileCoding(0, high, tilings=2, tiles=3))
        return td.train(WALK, agent, jax.random.key(0), episodes=5).weights

    np.testing.assert_array_equal(jax.vmap(learned)(jnp.float32([9, 20]))[1], learned(20))
