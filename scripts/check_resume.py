"""Kill a checkpointed sweep at random moments, and check that nothing is lost or changed.

python scripts/check_resume.py --kills 50
"""

import argparse
import contextlib
import itertools
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxtd as td
import jaxtd.sweeps.execute.blocks

CASES = ("curves", "reduced", "steps")


def sweep(case, episodes, checkpoint=None):
    budget = {"steps": 20 * episodes} if case == "steps" else {"episodes": episodes}
    agent = td.Sarsa(alpha=td.vary([0.1, 0.3, 0.5]))
    env = td.envs.CliffWalking()
    return td.sweep(env, agent, runs=24, checkpoint=checkpoint, reduce=case == "reduced", **budget)


def be_killed(case, episodes, path):
    """Compile, say so, and run with snapshots so frequent that kills often land in a write."""
    jaxtd.sweeps.execute.blocks.SNAPSHOT_SECONDS = 0.01
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        sweep(case, 1, Path(folder) / "warm-up")
    print("ready", flush=True)
    sweep(case, episodes, path)


def saved_pages(path):
    """Return the (block, page) pairs that are saved. Reads a copy, to leave recovery undone."""
    if not path.exists():
        return set()
    with tempfile.TemporaryDirectory() as folder:
        for file in path.parent.glob(f"{path.name}*"):
            shutil.copy(file, folder)
        with contextlib.closing(sqlite3.connect(Path(folder) / path.name)) as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                return set()
            return set(db.execute("SELECT block, page FROM parts WHERE kind = 0 AND block >= 0"))


def kill_after(seconds, case, episodes, path):
    """Return whether the sweep was still going when the time came."""
    command = [sys.executable, __file__, "--victim", case, path, "--episodes", str(episodes)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as victim:
        victim.stdout.readline()
        try:
            if victim.wait(seconds):
                sys.exit("the sweep failed on its own")
        except subprocess.TimeoutExpired:
            victim.kill()
            return True
    return False


def check(kills, episodes, seed):
    chance, done = random.Random(seed), 0
    for case in itertools.cycle(CASES):
        expected = sweep(case, episodes)
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            sweep(case, episodes, Path(folder) / "timing")
            seconds = time.monotonic() - started
            path, before = Path(folder) / "checkpoint", set()
            for _ in range(min(3, kills - done)):
                done += kill_after(chance.uniform(0, seconds / 2), case, episodes, path)
                after = saved_pages(path)
                if not before <= after:
                    sys.exit(f"{case}: saved work was lost")
                before = after
            if not sweep(case, episodes, path).identical(expected):
                sys.exit(f"{case}: the result changed")
        print(f"{done} kills; {case}, resumed from {len(before)} pages: same bits", flush=True)
        if done >= kills:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--episodes", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--victim", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.victim:
        be_killed(arguments.victim[0], arguments.episodes, Path(arguments.victim[1]))
    else:
        check(arguments.kills, arguments.episodes, arguments.seed)
