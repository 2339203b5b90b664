"""What a person sees in Jupyter, in a real kernel."""

import base64
import io
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "examples/tutorial.ipynb"
SWEEP = "ds = td.sweep(cliff, td.Sarsa(alpha=td.vary([0.1, 0.5])), episodes=30_000, runs=4{})"
CELLS = {
    "start": (
        "import sys\n"
        "sys.modules['ipywidgets'] = None\n"  # As if it were not installed.
        "import jaxtd as td\n"
        "from jaxtd.system import bars\n"
        "cliff = td.envs.CliffWalking()"
    ),
    # The bar's clocks are set so that any sweep is short, or long, on any machine.
    "short": "bars.DELAY_SECONDS = 1e6\n" + SWEEP.format(""),
    "long": "bars.DELAY_SECONDS, bars.REDRAW_SECONDS = 1e-9, 0\n" + SWEEP.format(""),
    "declined": SWEEP.format(", progress=False"),
    "env": "cliff",
    "best": "td.stats.best(ds.mean_return)",
    "solution": "td.exact.solve(cliff)",
}


def execute(notebook, folder):
    """Run it in this Python, with this copy of jaxtd, and return the cells of code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        patch.delenv("MPLBACKEND", raising=False)
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def text(outputs):
    return "".join(x.text if "text" in x else x.data["text/plain"] for x in outputs)


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    cells = execute(notebook, tmp_path_factory.mktemp("kernel"))
    return {name: cell.outputs for name, cell in zip(CELLS, cells, strict=True)}


@pytest.mark.exhaustive
def test_a_long_sweep_has_one_moving_bar_and_no_warning(shown):
    assert {output.name for output in shown["long"]} == {"stdout"}
    percents = list(map(int, re.findall(r"\r *(\d+)%\|.*?\| 8 runs", text(shown["long"]))))
    assert percents == sorted(percents) and percents[-1] == 100
    assert len(set(percents)) > 3
    assert text(shown["long"]).count("\n") == 1


@pytest.mark.exhaustive
def test_other_sweeps_leave_nothing(shown):
    assert shown["start"] == shown["short"] == shown["declined"] == []


def test_results_display_as_maps_and_reports(shown):
    env, best, solution = (text(shown[name]) for name in ("env", "best", "solution"))
    assert "SCCCCCCCCCCG" in env.replace(" ", "")
    assert best.startswith("Best: alpha=0.1, with mean -2")
    assert "start value -13" in solution and "→" in solution
    for report in (env, best, solution):
        assert len(report.splitlines()) < 12
        assert not re.search(r"array|Array|[fi]\d\d\[", report)


@pytest.mark.exhaustive
def test_the_tutorial(tmp_path):
    notebook = nbformat.read(TUTORIAL, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    outputs = [output for cell in execute(notebook, tmp_path) for output in cell.outputs]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    said = text(outputs)
    assert "Exact: each action always did the same" in said
    assert "The best return is -9.0" in said  # One up, seven along and one down.
    assert "Best: agent=Expected Sarsa, alpha=1.0" in said
    assert said.endswith("(2, 7) (3, 7)\n")
    shown = [output.data for output in outputs if "data" in output]
    assert sum("image/png" in data for data in shown) == 2
    (gif,) = re.findall(
        r"image/gif;base64,([^\"]+)", "".join(x.get("text/html", "") for x in shown)
    )
    assert Image.open(io.BytesIO(base64.b64decode(gif))).n_frames > 100
    assert (tmp_path / "yard.png").exists()
