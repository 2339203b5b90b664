"""Figure 12.8: true online TD(λ), which is the online λ-return algorithm."""

import jaxtd as td
from jaxtd.figures import long_walk
from jaxtd.figures.page import Output, page


def make(quick: bool) -> Output:
    runs = long_walk.run_count(quick)
    agent = td.TrueOnlineTDLambda(alpha=td.vary(long_walk.ALPHAS), lam=td.vary(long_walk.LAMBDAS))
    figure = page("True online TD(λ): the online λ-return", long_walk.note(runs), quick=quick)
    return figure, long_walk.draw(figure.subplots(), long_walk.errors(agent, runs), "lam", "λ")
