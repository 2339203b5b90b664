"""The work of `jaxtd sweep`: run it, save it, then print and plot each setting's score."""

import signal
import warnings
from pathlib import Path
from typing import Any

import xarray as xr

import jaxtd as td
from jaxtd.cli.interrupts import leave, on_ctrl_c
from jaxtd.cli.output import claim_name
from jaxtd.cli.parsing import split_names
from jaxtd.cli.recording import Recording, Wishes, recording_for, recording_of_first_release
from jaxtd.cli.scores import Score, choose_score, final_error
from jaxtd.cli.summary_plot import summary_plot
from jaxtd.cli.table import print_scores


def run_and_report(
    env: td.Env, agents: dict[str, Any], *, title: str, out: Path, record: list[str], **options: Any
) -> None:
    """Run `td.sweep` with `options`, and write its dataset, table and plot in `out`."""
    budget = options["episodes"], options["steps"], options["runs"], options.pop("every")
    wishes = Wishes(env, agents, split_names(record), *budget)
    if wishes.predicts and type(env).model is td.Env.model:
        raise ValueError(
            f"--agent: prediction is scored against exact values, and {title} has none. Choose a "
            "control agent such as sarsa, or a problem such as random-walk. In Python, td.sweep "
            "runs it unscored"
        )
    mapped = wishes.runs == 1 and not wishes.agent.features and _has_grid(env)
    ds, recording = _sweep_or_resume(out, wishes, recording_for(wishes, mapped), options)

    # Saved first, so that nothing that goes wrong below can cost the results.
    file = _save(ds, out)
    print(f"Wrote {file}\n")
    if wishes.predicts and "final_rms_error" not in ds:
        ds["final_rms_error"] = final_error(ds.v, env, wishes.agent)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*No run is left out")  # The report says where.
        score = choose_score(ds, wishes.predicts)
        best = print_scores(ds, score, file.with_suffix(".csv"))
        curve = _curve(score, recording, wishes)
        world = env if mapped and wishes.agent.table in ds else None
        figure = summary_plot(ds, score, best.setting, title, curve, world)
    figure.savefig(file.with_suffix(".png"), dpi=150)
    print(f"Wrote {file.with_suffix('.csv')} and {file.with_suffix('.png')}")


def _curve(score: Score, recording: Recording, wishes: Wishes) -> str | None:
    """Return the recorded curve that best shows the score improve."""
    rebuilt = wishes.steps is not None and recording.every is None
    if rebuilt and "episode_length" not in recording.record:
        return None
    return next((name for name in score.curves if name in recording.record), None)


def _sweep_or_resume(
    out: Path, wishes: Wishes, recording: Recording, options: dict[str, Any]
) -> tuple[xr.Dataset, Recording]:
    """Return the dataset and how it was recorded, which an older checkpoint may decide."""
    refusals = []
    for each in dict.fromkeys([recording, recording_of_first_release(wishes)]):
        try:
            return _sweep(out, wishes.env, wishes.agents, **each._asdict(), **options), each
        except td.ForeignCheckpoint as refusal:
            refusals.append(refusal)
    raise min(refusals, key=lambda refusal: len(refusal.differences))


def _sweep(out: Path, *args: Any, **options: Any) -> xr.Dataset:
    """Call `td.sweep`. If it stops early, save finished runs that no checkpoint can give back."""
    try:
        # With Python's own handler in place, the sweep stops its workers in good order.
        with on_ctrl_c(signal.default_int_handler):
            return td.sweep(*args, **options)
    except (KeyboardInterrupt, td.SweepError) as stop:
        partial = getattr(stop, "results", None)
        outdated = isinstance(stop, td.OutdatedCheckpoint)
        if (options["checkpoint"] is None or outdated) and partial is not None:
            finished = partial.get("finished", xr.ones_like(partial.steps, bool))
            if finished.any():
                print(f"Wrote {int(finished.sum()):,} finished runs in {_save(partial, out)}")
        if isinstance(stop, KeyboardInterrupt):
            leave()
        raise


def _save(ds: xr.Dataset, out: Path) -> Path:
    file = claim_name(out, "sweep", [".nc", ".csv", ".png"])
    try:
        td.save(ds, file)
    except BaseException:
        file.unlink()
        raise
    return file


def _has_grid(env: Any) -> bool:
    try:
        td.plot.layout(env)
    except TypeError:
        return False
    return True
