"""The figures, and the report in a real browser."""

import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from clips import code_of
from matplotlib.figure import Figure
from scripted import scripted_run
from test_states import chain_of_steps, command, seeing  # noqa: F401

import trajprobe
from trajprobe import plots

COURSES = ["AArrrrr", "ssAABBB", "uurrrrA", *["rrrrrrr"] * 5, "rr!rrrr", ""]
MARKUP = '</script><img src=x onerror="document.title=1"><b>$x^$ {{ 1 }} &amp;'
PLAYING = "videos => videos.length && videos.every(one => one.videoWidth == 64 && one.played.length)"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return scripted_run(tmp_path_factory.mktemp("made") / "a run #1", COURSES, clips=True)


@pytest.fixture
def run(made, cli):
    return shutil.copytree(made, Path(made.name))


def axis():
    return Figure().add_subplot()


def visit(page, path):
    """Returns the list of all that the page then asks for."""
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(Path(path).resolve().as_uri())
    return asked


def click(page, row, column):
    page.locator(f".table7 tr[data-name='{row}']").first.locator("td").nth(column).locator("button").click()
    return page.locator("dialog article")


def wait_until_playing(page):
    for _ in range(150):
        if page.locator("dialog video").evaluate_all(PLAYING):
            return
        page.wait_for_timeout(100)
    pytest.fail("the clips do not play")


def test_the_heatmap_and_matrices_show_the_counts_on_the_given_axis(made):
    assert plots.transition_heatmap(made, ax := axis()) is ax
    table = trajprobe.table7(made).frame
    assert np.array_equal(ax.collections[0].get_array(), table.filter(regex="^(?!paper).*_percent"))
    assert [text.get_text() for text in ax.texts[:2]] == ["22.2 (2)", "[2.8, 60.0]"]
    first = [text.get_text() for text in plots.state_matrices(made, axis()).texts[:5]]
    assert first == ["Steps 1→2", "6", "1", "1", "1"]


def test_every_sample_has_its_row_and_the_unrated_are_marked(made):
    ax = plots.sample_states(made, axis())
    assert ax.get_ylim() == (len(COURSES), 0)
    assert [text.get_text() for text in ax.get_legend().texts][-2:] == ["not rated", "wrong→wrong′"]


def test_the_expert_switch_lies_between_steps_10_and_20(made):
    ax = plots.rates_by_sigma(made, axis())
    (band,), x = ax.patches, ax.lines[0].get_xdata()
    assert (band.get_x(), band.get_x() + band.get_width()) == pytest.approx((x[3], x[4]))
    assert "σ" in ax.get_xlabel() and "high noise to low noise" in band.get_label()


def test_a_filmstrip_has_a_row_for_each_step_up_to_the_last_frame(made):
    ax = plots.filmstrip(made, axis(), instance="maze_001", steps=[1, 10, 40], frames=2)
    assert [code_of(image.get_array()) for image in ax.images] == [0] * 3 + [4] * 3 + [6] * 3
    assert [code_of(image.get_array(), side=1) for image in ax.images[:2]] == [0, 12]
    assert [text.get_text() for text in ax.texts] == ["several", "wrong", "wrong"]
    assert "maze_000" in plots.filmstrip(made, axis()).get_title("left")
    with pytest.raises(ValueError, match="no sample named 'other'"):
        plots.filmstrip(made, instance="other")


@pytest.mark.parametrize(("form", "mark"), [("pdf", b"%PDF"), ("svg", b"<?xml"), ("png", b"\x89PNG")])
def test_figures_are_saved(cli, run, form, mark):
    before = dict(matplotlib.rcParams)
    done = cli("figures --sample maze_002:0 --format", form, run)
    names = ["transitions", "rates", "states", "matrices", "filmstrip-maze_002-0"]
    assert done.out.split() == [f"figures/{name}.{form}" for name in names] and "have errors" in done.err
    contents = [Path(path).read_bytes() for path in done.out.split()]
    assert all(one.startswith(mark) and b"/Type3" not in one for one in contents)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.figures
def test_a_cell_leads_to_its_pairs_with_both_clips_playing(cli, run, page):
    cli("report", run)
    asked = visit(page, run / "report.html")
    assert page.locator("p").first.inner_text().startswith("The model corrected a wrong answer in 1 of 52 step pairs")
    assert page.locator(".figures img").evaluate_all("all => all.filter(one => one.naturalWidth).length") == 5
    cards = click(page, "4→10", 5)
    assert cards.locator("h4").all_inner_texts() == ["maze/maze_001, seed 0"]
    assert cards.locator("figcaption b").all_inner_texts() == ["Step 4: wrong", "Step 10: wrong"]
    assert "Label: wrong→wrong′" in cards.inner_text() and cards.locator("img").count() == 2
    wait_until_playing(page)
    left, right = (video.bounding_box() for video in cards.locator("video").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]
    cards.get_by_title("Step 2: several").click()
    assert cards.locator("figcaption b").all_inner_texts() == ["Step 1: several", "Step 2: several"]
    page.keyboard.press("Escape")

    click(page, "1→2", 2)
    wait_until_playing(page)
    page.keyboard.press("ArrowRight")
    assert (page.inner_text("#range"), cards.count()) == ("5 to 7 of 7", 3)
    assert all(url.startswith(("file:", "data:")) for url in asked)


def test_every_count_opens_that_many_cases(cli, run, page):
    cli("report", run)
    visit(page, run / "report.html")
    found = page.locator("td button").evaluate_all(
        "all => all.map(one => [one.textContent, casesOf(one.dataset.cell).length])"
    )
    counted = [(text, n) for text, n in found if "(" in text and "n=" not in text]
    assert len(counted) > 50 and all(f"({n})" in text or f"({n}/" in text for text, n in counted)


def test_errors_and_missing_samples_are_shown(cli, run, page):
    assert cli("report", run).code == 1
    visit(page, run / "report.html")
    notices = " ".join(page.locator(".notice").all_inner_texts())
    assert "1 of 10 samples have errors" in notices and "1 of 10 samples are not made yet" in notices
    assert "maze_008" in page.inner_text("#errors + table")
    page.get_by_text("Every sample (10)").click()
    assert page.locator("#samples td.pending").count() == 8
    page.locator("#samples td.error").click()
    assert page.locator("dialog figcaption b").all_inner_texts() == ["Step 2: right", "Step 3: error"]


@pytest.mark.figures
def test_markup_in_names_prompts_and_errors_stays_text(cli, page):
    name = MARKUP.replace("/", "") + "#?%20"
    scripted_run("run", {(name, name, name, 0): "AArrr!r"}, model=MARKUP, clips=True, words=MARKUP)
    cli("report run")
    visit(page, "run/report.html")
    card = click(page, "1→2", 2)
    wait_until_playing(page)
    assert card.locator(".prompt").inner_text() == card.locator("figcaption p").first.inner_text() == MARKUP
    assert card.locator("h4").inner_text() == f"{name}/{name}, seed 0"
    assert page.title() == f"Self-correction report: {MARKUP}" and MARKUP in page.inner_text("#errors + table")
    assert page.locator("[onerror]").count() == 0 and page.locator(".figures img").count() == 5


def test_markup_in_a_vlms_replies_stays_text(cli, server, command, page):  # noqa: F811
    server.script = lambda request: (seeing(request) or {}) | {"reasoning": MARKUP}
    chain_of_steps([4, 6, 2])
    cli(command)
    visit(page, "run/report.html")
    card = click(page, "1→2", 5)
    assert card.inner_text().count(MARKUP) == 3 and page.locator("[onerror]").count() == 0


def test_the_page_alone_plays_the_changes_and_says_what_it_lacks(cli, run, page):
    cli("report", run)
    visit(page, shutil.copy(run / "report.html", "alone.html"))
    click(page, "2→3", 4)
    wait_until_playing(page)
    page.keyboard.press("Escape")
    click(page, "10→20", 2).get_by_text("is not beside the report").first.wait_for()


def test_a_folder_to_share_holds_all_that_it_shows_and_no_more(cli, run, page):
    scripted_run("other", ["rrrrrrr"] * 3, clips=True)
    cli("report other --out shared", run)
    assert len(list(Path("shared").rglob("*.mp4"))) == 7 * 12
    assert "Paired comparison" in Path("shared/report.html").read_text()
    cli("report other --out shared")
    assert {path.suffix for path in Path("shared").rglob("*.*")} == {".html", ".csv", ".mp4", ".jpg"}
    assert len(list(Path("shared").rglob("*.mp4"))) == 7 * 3 and not Path("other/report.html").exists()
    shutil.rmtree("other")
    visit(page, Path("shared").rename("moved") / "report.html")
    click(page, "1→2", 2)
    wait_until_playing(page)


def test_a_page_elsewhere_links_to_the_runs_clips(cli, run, page):
    cli("report --out pages/mine.html", run)
    visit(page, "pages/mine.html")
    click(page, "10→20", 2)
    wait_until_playing(page)


def test_a_report_replaces_nothing_but_a_report(cli, run):
    Path("report.html").write_text("mine")
    Path("folder/report_files").mkdir(parents=True)
    for out in ("report.html", ".", "folder"):
        assert "choose another --out" in cli("report --out", out, run).err
    cli("report --out shared", run)
    assert "would be replaced" in cli("report shared/report_files/1/pairs.csv --out shared").err
    assert Path("report.html").read_text() == "mine" and Path("shared/report_files/1/pairs.csv").exists()


@pytest.mark.figures
def test_a_label_file_or_a_run_without_its_clips_still_gets_a_report(cli, page):
    scripted_run("run", COURSES[:3])
    assert cli("report run").code == 0 and "filmstrip figure could not be drawn" in Path("run/report.html").read_text()
    assert cli("report run/pairs.csv").code == 0
    visit(page, "report.html")
    assert "No clip." in click(page, "2→3", 4).inner_text() and page.locator(".figures img").count() == 4
