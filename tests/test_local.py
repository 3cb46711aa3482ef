"""The local back end, on a real model. It is downloaded once (0.5 GB)."""

import pytest
from clips import bench, coded

import trajprobe
from trajprobe.probes.records import InstanceRecord, Sample
from trajprobe.probes.verdicts import Window
from trajprobe.probes.vlm.cache import usable
from trajprobe.probes.vlm.options import RaterChoice
from trajprobe.probes.vlm.pictures import image_jpeg
from trajprobe.probes.vlm.questions import Brief
from trajprobe.probes.vlm.transport import Message

SMOL = "local:HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def folder():
    try:
        choice = RaterChoice(SMOL)
        return choice.weights(choice.settings().backend)
    except ValueError as error:
        pytest.skip(str(error))


def test_a_real_model_scores_a_clip_and_a_rerun_does_not_load_it(cli, folder, monkeypatch):
    from trajprobe.probes.vlm.local import Local

    command = f"{bench()} --rater {SMOL} --measure comp --sheets"
    done = cli(command)
    run = trajprobe.load_run("run")
    assert done.code == 0 and run.scores.comp[0] in (0, 0.5, 1) and "1 calls with 1 images" in done.err
    assert run.vlm.backend.revision == folder.name
    monkeypatch.setattr(Local, "__init__", lambda *_: pytest.fail("the model was loaded"))
    assert cli(command).code == 0


@pytest.mark.slow
def test_replies_are_held_to_the_checklist_seeded_and_known_to_be_cut_off(folder):
    from trajprobe.probes.vlm.local import Local

    instance = InstanceRecord(
        source="", prompt="Sort.", rubric=("Sort.", "No jumps.", "No melting."), rules=None, box=None
    )
    note = {"frame_indices": [0], "comment": "Item 1 is broken once."}
    window = Window(round=1, fps=4, frames=[0], times=[0], evaluations=[note], frames_to_inspect_closely=[])
    question = Brief(Sample.of("sorting", "lv1", "1", 0), instance, image_jpeg(coded(1)), None).count([window])
    message = Message(question.system, question.parts, question.schema, seed=1)
    backend = RaterChoice(f"local:{folder}").settings().backend
    assert [one.index for one in usable(question, Local(backend, folder).send(message)).checklist] == [1, 2]
    terse = Local(backend.model_copy(update={"max_tokens": 8, "temperature": 1.5}), folder)
    reply = terse.send(message)
    assert terse.send(message) == reply
    with pytest.raises(ValueError, match="cut off"):
        usable(question, reply)
