"""Each notebook runs from top to bottom on wan-mini's output, and on another run with one path changed."""

import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from scripted import scripted_run

from trajprobe.analysis.labelling.desk import Desk

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
DEFAULT = '"../runs/wan-mini"'


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    root = tmp_path_factory.mktemp("clone")
    for options in ("--model wan-mini --steps 40 --limit 6", "--limit 4 --look line --out runs/wan-mini-line"):
        subprocess.run([sys.executable, "-m", "trajprobe", *options.split()], cwd=root, check=True, capture_output=True)
    desk = Desk([root / "runs" / "wan-mini"], "scripted", limit=3)
    while desk.current:
        desk.answer("several")
    (root / "notebooks").mkdir()
    return root


def executed(name, clone, run=None):
    """The number of figures, and all the text."""
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    (cell,) = [cell for cell in notebook.cells if DEFAULT in cell.source]
    assert not any(one.get("outputs") for one in notebook.cells)
    cell.source = cell.source.replace(DEFAULT, repr(str(run))) if run else cell.source
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": clone / "notebooks"}}).execute()
    outputs = [output for one in notebook.cells for output in one.get("outputs", ())]
    texts = [output.get("text") or output.data.get("text/markdown") or output.data["text/plain"] for output in outputs]
    return sum("image/png" in output.get("data", ()) for output in outputs), "\n".join(texts)


@pytest.mark.parametrize(
    ("name", "figures", "words"),
    [
        (
            "transition_heatmaps",
            7,
            ["Table 7: wan-mini, 36 pairs", "toy model", "counted in several ways", "table7.tex"],
        ),
        ("trace_your_pipeline", 3, ["Maze: draw one red line", "ok", "the line"]),
        ("compare_models_and_raters", 3, ["wan-mini-line minus wan-mini", "kappa", "Rows: person:scripted"]),
    ],
)
def test_on_wan_mini(clone, name, figures, words):
    shown, text = executed(name, clone)
    assert shown == figures and all(one in text for one in words)


def test_on_another_run(clone, tmp_path):
    run = scripted_run(tmp_path / "mine", ["uAAr", "ssAB", "r!rr", ""], at=[1, 5, 9, 12], clips=True)
    scripted_run(tmp_path / "unlike", ["rr"], at=[1, 2])
    assert "Table 7: toy, 7 pairs" in executed("transition_heatmaps", clone, run)[1]
    text = executed("compare_models_and_raters", clone, run)[1]
    assert "unlike is passed over" in text and "has one rater" in text
    assert "ok" in executed("trace_your_pipeline", clone, clone / "runs" / "wan-mini-line")[1]
