"""Figure 7.2: n-step TD does best between one step and Monte Carlo."""

import jaxtd as td
from jaxtd.figures import long_walk
from jaxtd.figures.page import Output, page


def make(quick: bool) -> Output:
    runs = long_walk.run_count(quick)
    agent = td.NStepTD(alpha=td.vary(long_walk.ALPHAS), n=td.vary([2**k for k in range(10)]))
    figure = page("n-step TD", long_walk.note(runs), quick=quick)
    return figure, long_walk.draw(figure.subplots(), long_walk.errors(agent, runs), "n", "n")
