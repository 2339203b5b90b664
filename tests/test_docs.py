"""The manual: its `python` blocks run in order, and its reference and links are whole."""

import inspect
import re
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxtd as td

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    """Return the page's code, padded so that a traceback gives the page's own line numbers."""
    text = read(page)
    return ["\n" * text.count("\n", 0, found.start(1)) + found[1] for found in BLOCK.finditer(text)]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for code in blocks(page):
        exec(compile(code, page, "exec"), vars(module))
    plt.close("all")


@pytest.mark.parametrize(
    "module",
    [td, td.envs, td.policies, td.features, td.schedules, td.exact, td.batch, td.stats, td.plot],
)
def test_every_exported_name_is_in_the_reference(module):
    listed = re.findall(r"\w+", " ".join(re.findall("`.*?`", read(ROOT / "docs/reference.md"))))
    classes = inspect.getmembers(module, inspect.isclass)
    own = [name for name, x in classes if x.__module__ == module.__name__ and name[0] != "_"]
    assert set(getattr(module, "__all__", own)) <= set(listed)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, section in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", BLOCK.sub("", read(page))):
        target = page.parent / name if name else page
        assert target.exists()
        if section:
            titles = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]
