"""Figure 12.10: Sarsa(λ) with replacing traces on the mountain car."""

import numpy as np

import jaxtd as td
from jaxtd.figures import car
from jaxtd.figures.page import Output, page

LAMBDAS = [0, 0.68, 0.84, 0.92, 0.96, 0.98, 0.99]


def make(quick: bool) -> Output:
    runs = 10 if quick else 100
    agent = car.agent(td.SarsaLambda, np.linspace(0.2, 1.8, 9), lam=td.vary(LAMBDAS))
    figure = page("Sarsa(λ) on the mountain car", car.early_note(runs), quick=quick)
    ax = figure.subplots()
    table = car.draw_early(ax, agent, runs, "lam", "λ")
    ax.set(xlim=(0.1, 1.9), ylim=(160, 320))
    return figure, table
