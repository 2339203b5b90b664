"""Example 6.6: Q-learning learns the shortest path, and Sarsa earns more on a safer one."""

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, RED, Output, label, page, rows

EPSILON = 0.1


def make(quick: bool) -> Output:
    runs = 100 if quick else 3_000
    env = td.envs.CliffWalking()
    agents = {
        "Sarsa": td.Sarsa(alpha=0.5, epsilon=EPSILON),
        "Q-learning": td.QLearning(alpha=0.5, epsilon=EPSILON),
    }
    ds = td.sweep(env, agents, episodes=500, runs=runs, record=("episode_return", "q"))
    best = td.exact.solve(env, epsilon=EPSILON).start_value
    on_the_edge = td.exact.learned_value(env, td.exact.solve(env).q, epsilon=EPSILON).item()

    note = f"α = 0.5, ε = {EPSILON}. Means of {runs:,} runs, with 95% intervals."
    figure = page("Cliff walking", note, quick=quick, height=6.6)
    above, below = figure.subplots(2, height_ratios=[2, 3])
    for agent, color, width in zip(agents, (BLUE, RED), (5, 2.5), strict=True):
        states = td.plot.greedy_path(env, ds.q.sel(agent=agent).mean("run"))
        name = f"{agent},\n{len(states) - 1} steps"
        td.plot.path(env, states, ax=above, color=color, linewidth=width, label=name)
        td.plot.learning_curves(ds.sel(agent=agent), ax=below, color=color, label=agent)
    above.text(5.5, 3, "T h e   C l i f f", ha="center", va="center", size=13)
    above.set_title("Greedy paths of the mean Q after 500 episodes", size=11)
    above.legend(frameon=False, fontsize=11, loc="center left", bbox_to_anchor=(1, 0.5))
    below.axhline(best, label=f"best ε-greedy policy, exactly {best:.1f}", **EXACT)
    edge = f"ε-greedy on the optimal values, exactly {on_the_edge:.1f}"
    below.axhline(on_the_edge, label=edge, **(EXACT | {"linestyle": ":"}))
    below.set(xlim=(0, 500), ylim=(-100, -10))
    y = "sum of rewards in the episode"
    label(below, "episodes", y, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    exact = {"best_epsilon_greedy": best, "epsilon_greedy_on_optimal": on_the_edge}
    return figure, rows(td.stats.curve(ds), runs=runs, **exact)
