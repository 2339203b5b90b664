"""A run's steps and its last table from one compilation, where a sweep and a replay take two."""

import pandas as pd

from jaxtd.runs.budget import Budget
from jaxtd.runs.measures import table_of
from jaxtd.sweeps.plan.settings import one_setting
from jaxtd.sweeps.step_tables import list_steps, plan_steps


def table_and_steps(env, agent, engine, steps, limit, **labels):
    """`labels` give the value of each field that is varied."""
    setting, name = one_setting(env, agent, labels), table_of(agent)
    budget = Budget("steps", steps, limit)
    plan = plan_steps(setting, budget, range(1), 0, finals=(name,), engine=engine)
    columns, end = list_steps(plan, steps)
    assert (plan.engine_name, end["fault"][0], end["steps"][0]) == (engine, 0, steps)
    columns["episode"] += 1
    return end[name][0], pd.DataFrame(columns, index=pd.RangeIndex(1, steps + 1))
