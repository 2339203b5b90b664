"""Figure 12.6: TD(λ) with accumulating traces, which diverges when both α and λ are large."""

import jaxtd as td
from jaxtd.figures import long_walk
from jaxtd.figures.page import Output, colors, label, page

DIVERGED = 10
"""An RMS error far past any that learning gives, since the true values lie within ±0.9."""


def make(quick: bool) -> Output:
    runs = long_walk.run_count(quick)
    agent = td.TDLambda(alpha=td.vary(long_walk.ALPHAS), lam=td.vary(long_walk.LAMBDAS))
    error = long_walk.errors(agent, runs)
    diverged = (~(error < DIVERGED)).any("episode").mean("run").transpose("lam", "alpha")

    note = f"{long_walk.note(runs)} A run has diverged once its error passes {DIVERGED}."
    figure = page("TD(λ)", note, quick=quick, height=7)
    above, below = figure.subplots(2, height_ratios=[5, 2], sharex=True)
    table = long_walk.draw(above, error, "lam", "λ")
    for share, color in zip(diverged, colors(len(diverged)), strict=True):
        below.plot(share.alpha, 100 * share, color=color)
    label(below, "step size α", "% of runs diverged", handles=[])
    above.set_xlabel("")
    return figure, table.assign(diverged=diverged.values.ravel())
