"""The labelling page in Chromium."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
from clips import STEP, coded
from playwright.sync_api import expect
from test_labelling import RATER, make_run, serving, standing, states

import trajprobe
from trajprobe.probes.media import write_image
from trajprobe.probes.records import Criteria
from trajprobe.probes.store import RunFolder

MARKUP = "<img src=x onerror=\"document.title='ran'\"></li><script>document.title='ran'</script>{{7*7}}&amp;"


def ready(page, phase="ready"):
    page.wait_for_selector(f"body[data-phase={phase}]")


def press(page, key, phase="ready"):
    page.keyboard.press(key)
    ready(page, phase)


def codes(page, side=0):
    """What the clips on the screen say of themselves."""
    script = "(all, x) => all.map(one => one.getContext('2d').getImageData(x, 18, 1, 1).data[0])"
    return [round(grey / STEP) for grey in page.locator("canvas").evaluate_all(script, 12 + 40 * side)]


def test_each_key_labels_the_clip_on_the_screen_blindly(page, tmp_path):
    run = make_run(tmp_path / "hidden-run", {1: 1, 2: 2, 3: 3, 4: 4, 5: 5})
    keys, responses = {(1,): "4", (2,): "3", (3,): "2", (4,): "2", (5,): "1", (3, 4): "d"}, []
    page.on("response", lambda response: responses.append(response))
    with serving(run) as (_, url):
        page.goto(url)
        ready(page)
        assert page.locator("canvas").bounding_box()["height"] > 400
        for key, end in ("End", 12), ("ArrowLeft", 0), ("ArrowRight", 12), ("Home", 0):
            page.keyboard.press(key)
            assert codes(page, 1) == [end]
        page.keyboard.press("Space")
        expect(page.locator("#frame")).to_have_text("Frame 3 of 3")
        first = codes(page)
        for key in "s", "Control+1", "1", "u":
            press(page, key)
        assert codes(page) == first and not standing(run)
        for done in range(1, 7):
            press(page, keys[tuple(sorted(codes(page)))])
            assert len(standing(run)) == done
        expect(page.get_by_text("All done")).to_be_visible()
        expect(page.locator("#stage")).to_be_hidden()
        seen = page.content() + "".join(f"{one.url}{one.all_headers()}{one.text()}" for one in responses)
    digests = [file.digest for file in RunFolder(run).stored_clips(RunFolder(run).record().samples[0]).values()]
    for secret in "hidden-model", "hidden-run", "step_0", "sorting_0", "etag", "modified", *digests, *standing(run):
        assert secret not in seen
    labels = list(trajprobe.load_run(run, RATER).pairs.label)
    assert labels == ["unreadable", "unreadable", "wrong_to_wrong", "wrong_to_right"]


def test_markup_stays_text(page, tmp_path):
    texts = {"prompt": MARKUP, "rubric": (f"Goal {MARKUP}", MARKUP), "criteria": Criteria(description=MARKUP)}
    with serving(make_run(tmp_path, {1: 1}, **texts)) as (desk, url):
        desk.rater = MARKUP
        page.goto(url)
        ready(page)
        for place in "#prompt", "#goal", "#checklist li", "#description", "#rater":
            assert page.inner_text(place).endswith(MARKUP) and not page.locator(f"{place} *").count()
        assert page.title() == "Label clips"


def test_held_early_and_stale_keys_label_nothing(page, tmp_path):
    run, held = make_run(tmp_path, {1: 1, 2: 2, 3: 3}), []
    with serving(run) as (_, url):
        page.route("**/question/*", lambda route: held.append(route), times=1)
        with page.expect_request("**/question/*"):
            page.goto(url)
        page.keyboard.press("1")
        held[0].continue_()
        ready(page)
        assert not standing(run)
        stale = page.context.new_page()
        stale.goto(url)
        ready(stale)
        page.keyboard.down("2")
        page.keyboard.press("3")
        ready(page)
        press(page, "2")  # the key is still down, so this is a repeat
        press(stale, "4")
        expect(stale.locator("#problem")).to_contain_text("not counted")
        assert codes(stale) == codes(page) and list(states(run).values()) == ["wrong"]


def test_a_failed_save_is_shown_and_does_not_advance(page, tmp_path):
    run = make_run(tmp_path, {1: 1, 2: 2})
    with serving(run) as (_, url):
        page.goto(url)
        ready(page)
        first = codes(page)
        (run / "readings").touch()
        press(page, "1")
        expect(page.locator("#problem")).to_contain_text("Not saved")
        assert codes(page) == first and str(run) not in page.content()
        (run / "readings").unlink()
        page.click("[data-answer=several]")
        ready(page)
        expect(page.locator("#problem")).to_be_hidden()
        assert states(run) == {("sorting", *first): "several"}
    press(page, "1")
    expect(page.locator("#problem")).to_contain_text("Not saved. The command does not answer")


def test_stills_and_any_codec_are_shown_and_a_changed_file_is_not(page, tmp_path, capsys):
    files = {0: tmp_path / "final.png", 1: tmp_path / "lossless.mkv", 2: tmp_path / "changed.png"}
    write_image(files[0], coded(5))
    write_image(files[2], coded(7))
    with av.open(files[1], "w") as container:
        stream = container.add_stream("ffv1", rate=8, width=64, height=36)
        for frame in av.VideoFrame.from_ndarray(coded(6)), av.VideoFrame.from_ndarray(coded(6)), None:
            container.mux(stream.encode(frame))
    run, seen = make_run(tmp_path / "run", {}, files=files), []
    write_image(next(run.glob("clips/*/*/*/changed.png")), coded(8))
    with serving(run) as (_, url):
        page.goto(url)
        for _ in files:
            page.wait_for_selector("body:is([data-phase=ready], [data-phase=broken])")
            seen += (shown := codes(page))
            assert shown or ("cannot be shown" in page.inner_text("#stage") and "changed.png" not in page.content())
            for key in "1" if shown else "1n":
                page.keyboard.press(key)
        expect(page.get_by_text("Done, but for 1 skipped question")).to_be_visible()
        press(page, "r", "broken")
    assert sorted(seen) == [5, 6] and len(standing(run)) == 2
    assert "changed.png is missing or damaged" in capsys.readouterr().err


def test_another_site_cannot_post_read_or_frame_even_with_the_address(page, tmp_path):
    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            field = """<input name='{"turn": 0, "action": "right", "rest": "' value='"}'>"""
            form = f'<form method=post enctype=text/plain action="{url}act">{field}</form>'
            self.wfile.write(f'{form}<iframe src="{url}"></iframe>'.encode())

    attempts = """url => {
        const post = {method: "POST", body: JSON.stringify({turn: 0, action: "right"})};
        return Promise.allSettled([
            fetch(url + "view"),
            fetch(url + "act", {...post, headers: {"Content-Type": "application/json"}}),
            fetch(url + "act", {...post, mode: "no-cors"}),
        ]).then(all => all.map(one => one.status));
    }"""
    run = make_run(tmp_path, {1: 1})
    with serving(run) as (_, url), ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        page.goto(url)
        ready(page)
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        assert page.evaluate(attempts, url) == ["rejected"] * 3
        assert not page.frames[1].locator("#stage").count()
        with page.expect_response("**/act") as posted:
            page.evaluate("document.forms[0].submit()")
        site.shutdown()
        assert posted.value.status == 403 and not standing(run)
