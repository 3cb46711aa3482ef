"""Files as people save them, and names as they choose them, through the commands."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from clips import bench
from damaged_videos import FORMS, save
from mock_judge import write_task
from PIL import Image

import trajprobe
from trajprobe.probes.media import read_image
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.builtin import builtin_suite
from trajprobe.probes.suites.choice import SuiteChoice
from trajprobe.probes.suites.names import check_name
from trajprobe.probes.tasks.canvas import MINI

MAZE = builtin_suite(MINI, "shaded", 1)[0]
FIRST, SOLVED = MAZE.first_frame(), list(MAZE.reference())
CLUTTER = [".DS_Store", "Thumbs.db", "desktop.ini", "._1.mp4", "__MACOSX/1/prompt.txt", "@eaDir/first_frame.png@Syno"]


def write(path, content=b""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return Path(path)


def video(path, frames=SOLVED, form="h264.mp4"):
    return save(write(path), frames, *FORMS[form])


def instance(folder):
    write(f"{folder}/prompt.txt", b"Roll the ball.\nSlowly.")
    write(f"{folder}/rules.json", MAZE.rules.model_dump_json().encode())
    Image.fromarray(FIRST).save(f"{folder}/first_frame.png")


def untidy_instance(folder):
    write(f"{folder}/Prompt.TXT", "\ufeffRoll the ball.\r\nSlowly.\r\n".encode())
    write(f"{folder}/rules.json", MAZE.rules.model_dump_json(indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(FIRST)).convert("RGBA").save(f"{folder}/First_Frame.WEBP", lossless=True, exif=exif)
    video(f"{folder}/Ground_Truth.WEBM", form="vp8.webm")
    for name in CLUTTER:
        write(f"{folder}/{name}")


def test_a_study_of_untidy_files_is_that_of_clean_ones(cli):
    instance("clean/迷 宫/1")
    untidy_instance("我的 data/迷 宫/1")
    Path("我的 data/迷 宫/again").symlink_to("..")
    Path("我的 data/latest").symlink_to("迷 宫")
    for suite, out in (("clean", "one"), ("我的 data", "结果 2")):
        assert cli("--steps 2 --suite", Path(suite), "--out", Path(out)).code == 0
    one, other = RunFolder(Path("one")), RunFolder(Path("结果 2"))
    (sample,) = other.record().samples
    assert one.instance_record(sample) == other.instance_record(sample)
    assert one.clips_record(sample).clips == other.clips_record(sample).clips
    assert np.array_equal(read_image(one.first_frame(sample)), read_image(other.first_frame(sample)))
    assert (other.instance(sample) / "ground_truth.mp4").is_file()


def test_every_container_is_read_scored_and_exported_alike(cli):
    forms = ["h264.mp4", "h264-faststart.mov", "h264.mkv", "vp9-streamed.webm"]
    colours = [f"--{name} {','.join(map(str, getattr(MAZE.rules, name)))}" for name in ("agent", "goal", "floor")]
    answers = set()
    for number, form in enumerate(forms):
        instance(f"data/迷 宫/{number}")
        path = video(f"视 频/迷 宫/{number}{Path(form).suffix.upper()}", form=form)
        answers.add(tuple(json.loads(cli("read", path, *colours, "--json").out)["answer"]))
    for name in CLUTTER:
        write(f"视 频/迷 宫/{name}")
    done = cli("score '视 频' --suite data --out run")
    assert done.code == 0 and "fit no instance" not in done.out + done.err and len(answers) == 1
    assert list(trajprobe.load_run("run").scores.final) == [1] * 4
    assert cli("export run '导 出' --model veo").code == 0
    assert Path("导 出/veo/迷 宫/veo_迷 宫_no_lv_3.webm").read_bytes() == path.read_bytes()


def test_import_takes_any_container_and_letter_case(cli):
    instance("data/maze/1")
    video("steps/maze/1_steps/STEP_000.MKV", [FIRST] * 5, "h264.mkv")
    video("steps/maze/1_steps/step_001.webm", form="vp8.webm")
    video("steps/maze/1.MOV")
    write("steps/maze/1_steps/._step_002.mp4")
    assert cli("import steps --suite data --out run").code == 0
    run = trajprobe.load_run("run")
    assert (list(run.pairs.label), list(run.scores.final)) == (["wrong_to_right"], [1])


def test_a_damaged_video_is_an_error_of_its_sample_and_never_a_score(cli):
    for number, form in enumerate(["h264.mp4", "h264-fragments.mp4", "h264.mkv", "vp9-streamed.webm"]):
        instance(f"data/maze/{number}")
        path = video(f"videos/maze/{number}{Path(form).suffix}", form=form)
        if number:
            path.write_bytes(path.read_bytes()[:-30])
    assert cli("score videos --suite data --out run").code == 1
    assert list(trajprobe.load_run("run").scores.status) == ["ok", "error", "error", "error"]
    errors = [rating.error for rating in RunFolder(Path("run")).ratings().values() if rating.error]
    assert sorted(error.split("maze/")[1][0] for error in errors) == ["1", "2", "3"]


def test_a_stray_file_may_have_a_name_that_is_not_utf_8(cli):
    instance("data/maze/1")
    video("videos/maze/1.mp4")
    try:
        write(os.fsdecode("videos/迷宫.mp4".encode("gbk")))
    except OSError:
        pytest.skip("this file system allows no such name")
    assert cli("score videos --suite data --out run").code == 0
    assert len(RunFolder(Path("run")).record().origin.strays) == 1


@pytest.mark.parametrize("name", ["", " ", "..", ".x", ".partial-1", "a/b", "a\\b", "a\nb", "\udcc3", "迷" * 86])
def test_a_name_must_be_that_of_one_plain_folder(name):
    with pytest.raises(ValueError, match="the task name"):
        check_name("task", name)


def test_names_are_checked_wherever_they_come_from(cli):
    Image.fromarray(FIRST).save(".partial-1.png")
    assert "begins with a dot" in cli("--image .partial-1.png --prompt Go --out run").err
    write_task(Path("bench/v_"), "")  # VGI-Bench's prefix is no part of the name
    assert "task name ''" in cli("--suite bench --out run").err
    instance("data/maze/1")
    video("videos/maze/1.mp4")
    for model in ("../../up", "/up", "a/../../../up", "C:\\up"):
        assert "is a path" in cli("score videos --suite data --model", Path(model)).err
    assert sorted(path.name for path in Path().iterdir()) == [".partial-1.png", "bench", "data", "videos"]
    assert cli("score videos --suite data --model /checkpoints/wan --out run").code == 0


@pytest.mark.parametrize("other", ["maze/A", "Maze/b", "maze/a."])
def test_names_that_are_one_on_another_disk_are_refused(other, cli):
    instance("data/x/maze/a")
    instance(f"data/y/{other}")
    with pytest.raises(ValueError, match="would be one folder"):
        SuiteChoice(suite="data").listing()
    video("x/maze/a.mp4")
    video(f"y/{other}.mp4")
    assert cli("score x --suite data/x --model m --out run").code == 0
    assert "would be one folder" in cli("score y --suite data/y --model m --out run").err


def test_export_writes_each_sample_to_a_file_of_its_own_in_its_folder(cli, server):
    cli(bench(), server.options, "--measure comp")
    assert cli("export run out --model ../../up").code == 0
    assert [path.as_posix() for path in Path("out").rglob("*.mp4")] == ["out/up/sorting/up_sorting_lv1_001.mp4"]
    assert "over the limit of 255 bytes" in cli("export run long --model", "m" * 240).err
    run = RunFolder(Path("run"))
    (sample,) = run.record().samples
    run.update(samples=[sample, sample.model_copy(update={"instance": "001"})])
    run.clips(sample).parent.with_name("001").symlink_to(sample.instance)
    assert "would both be exported" in cli("export run twice").err
    run.update(samples=[sample.model_copy(update={"instance": "001", "level": "/../../../../up"})])
    assert "has a slash" in cli("export run away").err
    assert not any(Path(name).exists() for name in ("long", "twice", "away"))
