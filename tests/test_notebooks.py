"""Each notebook runs from top to bottom on wan-mini's output, and on another run with one path changed."""

import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from scripted import scripted_run
from test_study_options import write_lora

from trajprobe.analysis.labelling.desk import Desk
from trajprobe.analysis.plots.style import off_screen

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


@pytest.mark.slow
def test_the_experiments_run_and_are_saved_with_their_results(cli):
    """In this process, which spares starting Python 14 times. The last cell's plugin is run by test_extending.py."""

    def python(*words):
        with chdir(names["RUNS"]):
            if words[0] == "-m":
                assert (done := cli(" ".join(words[2:]))).code == 0, done.err
            else:
                write_lora(words[1], 0)

    setup, *cells = [one for one in nbformat.read(NOTEBOOKS / "experiments.ipynb", 4).cells if one.cell_type == "code"]
    assert all(one.outputs for one in cells) and sum("image/png" in str(one.outputs) for one in cells) == 3
    exec(setup.source, names := {})
    names |= {"python": python, "LIMIT": 1, "RUNS": Path.cwd()}
    with off_screen():
        for cell in cells[:-1]:
            exec(cell.source.replace("1,4,10,20,30,35", "35"), names)
    assert len(list(Path().glob("*/report.html"))) == 9


@pytest.mark.slow
def test_on_another_run(clone, tmp_path):
    run = scripted_run(tmp_path / "mine", ["uAAr", "ssAB", "r!rr", ""], at=[1, 5, 9, 12], clips=True)
    scripted_run(tmp_path / "unlike", ["rr"], at=[1, 2])
    assert "Table 7: toy, 7 pairs" in executed("transition_heatmaps", clone, run)[1]
    text = executed("compare_models_and_raters", clone, run)[1]
    assert "unlike is passed over" in text and "has one rater" in text
    assert "ok" in executed("trace_your_pipeline", clone, clone / "runs" / "wan-mini-line")[1]
