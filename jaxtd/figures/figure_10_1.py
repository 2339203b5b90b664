"""Figure 10.1: the cost to go that one run of Sarsa learns on the mountain car."""

from typing import Any

import numpy as np
import pandas as pd

import jaxtd as td
from jaxtd.figures import car
from jaxtd.figures.page import Output, page

RATE, POINTS = 0.3, 65
MOMENTS = [("steps", 428), *(("episodes", count) for count in (12, 104, 1_000, 9_000))]


def make(quick: bool) -> Output:
    agent = td.Sarsa(alpha=RATE / car.TILINGS, epsilon=0, features=car.FEATURES)
    position, velocity = np.meshgrid(*np.linspace(car.ENV.low, car.ENV.high, POINTS).T)
    points = np.stack([position.ravel(), velocity.ravel()], 1)

    note = f"{car.NOTE} α = {RATE}/{car.TILINGS}. One run; the height is −max Q."
    figure = page("The cost to go on the mountain car", note, height=6.4)
    places = figure.subplot_mosaic(".aabb.;ccddee", subplot_kw={"projection": "3d"})
    ax: Any
    tables = []
    for ax, (unit, count) in zip(places.values(), MOMENTS, strict=True):
        budget: dict[str, Any] = {unit: count}
        weights = td.sweep(car.ENV, agent, record="weights", **budget).weights.sel(run=0)
        cost = 0 - td.features.values(car.ENV, car.FEATURES, weights, points).max("action").values
        surface = position, velocity, cost.reshape(position.shape)
        ax.plot_surface(*surface, cmap="viridis", rcount=POINTS, ccount=POINTS)
        ax.set(xlabel="position", ylabel="velocity", xticks=[-1.2, 0.5], yticks=[-0.07, 0.07])
        ax.set(title=f"{count:,} {unit}", zticks=[0, round(cost.max())])
        ax.tick_params(pad=0, labelsize=8)
        ax.xaxis.labelpad = ax.yaxis.labelpad = -8
        ax.view_init(45, -60)
        columns = {"position": points[:, 0], "velocity": points[:, 1], "cost_to_go": cost}
        tables.append(pd.DataFrame({"after": count, "unit": unit, **columns}))
    return figure, pd.concat(tables)
