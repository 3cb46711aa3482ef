"""Runs whose readings are given as text, so that every count in them is known."""

from pathlib import Path

from clips import coded, write_clip

from trajprobe.models.catalog import Sampling
from trajprobe.probes.files import write_whole
from trajprobe.probes.media import write_image
from trajprobe.probes.readings import reading_keys
from trajprobe.probes.records import (
    ClipsRecord,
    InstanceRecord,
    Reading,
    RunRecord,
    Sample,
    SampleRecord,
    Settings,
    StepRecord,
)
from trajprobe.probes.store import RunFolder, key_of, rating_key
from trajprobe.probes.task_rules import MazeRules

USUAL = [1, 2, 3, 4, 10, 20, 40]
STATES = {"r": "right", "s": "several", "u": "unreadable"}
RULES = MazeRules(agent="red", goal="green", floor="white")


def scripted_run(root, courses, at=USUAL, model="toy", rater="rules/1", suite="builtin", clips=False, words="seen"):
    """A course has a letter for each step: r, s, u, a capital for a wrong answer, or ! for an error.

    An empty one is not made yet. `courses` is a list, or a dict by (task, level, instance, seed).
    With `clips`, each step has a video whose code is the step's place. `words` is the prompt and the evidence.
    """
    run = RunFolder(Path(root))
    if not isinstance(courses, dict):
        courses = {("maze", "lv1", f"maze_{number:03}", 0): course for number, course in enumerate(courses)}
    sampling = Sampling(at[-1], 9, 1, 5, "", "float32")
    settings = Settings(model=model, weights=str(root), size="64x36", sampling=sampling, at=at, view="x0", suite=suite)
    run.save(RunRecord(settings=settings, rater=rater, samples=[Sample.of(*name) for name in courses]))
    sigmas = {step: 5 * (left := 1 - (step - 1) / at[-1]) / (1 + 4 * left) for step in at}
    facts = {k: StepRecord(sigma=one, expert="high_noise" if one >= 0.9 else "low_noise") for k, one in sigmas.items()}
    for name, course in courses.items():
        sample = Sample.of(*name)
        instance = InstanceRecord(source=sample.instance, prompt=words, rubric=(), rules=RULES, box=None)
        write_whole(run.instance(sample) / "instance.json", instance.to_bytes())
        if not course:
            continue
        digests = {step: key_of(str(root), name, step) for step in at}
        made = SampleRecord(noise_seed=0, steps=facts, device="cpu", versions={})
        write_whole(run.sample(sample) / "sample.json", made.to_bytes())
        write_whole(run.clips(sample) / "clips.json", ClipsRecord(clips=digests).to_bytes())
        for place, (step, letter) in enumerate(zip(at, course, strict=True)):
            key = rating_key(digests[step], instance, rater)
            run.log(key, rater, **({"error": words} if letter == "!" else {"reading": _reading(letter, words)}))
            if clips:
                write_clip(run.clip(sample, step), place, frames=5, fps=10)
                run.overlay(key).parent.mkdir(exist_ok=True)
                write_image(run.overlay(key), coded(place))
    return Path(root)


def _reading(letter, words):
    """A wrong answer scores Comp. 0.5 and Rub. 0.75."""
    state = STATES.get(letter, "wrong")
    violations = {} if letter == "u" else {"jump": int(state == "wrong"), "duplicate": int(state == "several")}
    comp = {"right": 1, "unreadable": 0}.get(state, 0.5)
    return Reading(state=state, answer=[letter], violations=violations, comp=comp, evidence=[words])


def readings_of(run, rater=None):
    """By sample and step, each with a reading or an error. `rater` is a full name, by default the shown one's."""
    record, known, found = run.record(), run.ratings(), {}
    for sample in record.samples:
        if instance := run.instance_record(sample):
            key_for = reading_keys(sample, instance, rater or record.rater or "")
            for step, clip in run.stored_clips(sample).items():
                if (rating := known.get(key_for(clip.digest))) and (rating.reading or rating.error is not None):
                    found[sample, step] = rating
    return found
