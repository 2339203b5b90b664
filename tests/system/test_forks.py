import os

import pytest
from sweep_problems import output_of, python

CODE = """
import multiprocessing, sys, warnings, jax
warnings.simplefilter("ignore")

def work(way):
    import jaxtd as td
    env, agent = td.envs.CliffWalking(), td.Sarsa(alpha=0.5)
    try:
        if way == "train":
            return td.train(env, agent, None, steps=5)
        return td.sweep(env, agent, steps=5, engine=way).steps.item()
    except RuntimeError as error:
        return "spawn" in str(error)

def in_a_child(*ways):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(work, ways).get(60))

in_a_child("xla")
work("xla") if sys.argv[1] == "jaxtd" else jax.numpy.ones(3).sum().item()
in_a_child("xla", "train", "kernel")
"""


@pytest.mark.exhaustive
@pytest.mark.skipif(not os.path.isdir("/proc"), reason="forks as on Linux")
@pytest.mark.parametrize("parent_used", ["jaxtd", "jax alone"])
def test_a_forked_child_works_or_names_spawn(parent_used):
    assert output_of(python(CODE, parent_used)) == "[5]\n[True, True, True]\n"
