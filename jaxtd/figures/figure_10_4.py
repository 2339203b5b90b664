"""Figure 10.4: n-step Sarsa on the mountain car does best at a few steps."""

import numpy as np

import jaxtd as td
from jaxtd.figures import car
from jaxtd.figures.page import Output, page


def make(quick: bool) -> Output:
    runs = 10 if quick else 100
    agent = car.agent(td.NStepSarsa, np.linspace(0.1, 1.7, 17), n=td.vary([1, 2, 4, 8, 16]))
    figure = page("n-step Sarsa on the mountain car", car.early_note(runs), quick=quick)
    ax = figure.subplots()
    table = car.draw_early(ax, agent, runs, "n", "n")
    ax.set(xlim=(0, 1.75), ylim=(205, 320))
    return figure, table
