"""What keeps a large run quick to read must change no result."""

import gc
import json
import pickle
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from large_run import enlarge
from pydantic import ValidationError

import trajprobe
from trajprobe.analysis.lines import Line, checked_line
from trajprobe.probes.records import Rating, Reading
from trajprobe.probes.store import RunFolder, key_of, rating_key

SMALL = Path(__file__).parent / "data" / "run-format-1"
numbers = st.integers(0, 10_000).map(lambda n: n / 10_000)
points = st.lists(st.tuples(numbers, numbers)) | st.lists(st.tuples(st.floats(-1e20, 1e20), numbers))


def logged(**reading):
    rating = Rating(key="k", rater="r", time=datetime(2026, 1, 1, tzinfo=UTC), reading=Reading(**reading))
    return rating.model_dump_json(exclude_none=True).encode() + b"\n"


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(SMALL, tmp_path / "run")


def test_an_enlarged_run_has_each_result_many_times_under_keys_of_its_own(tmp_path):
    enlarge(SMALL, tmp_path, 6)
    small, large = trajprobe.load_run(SMALL), trajprobe.load_run(tmp_path)
    assert large.gaps.empty
    assert large.pairs.label.value_counts().to_dict() == (6 * small.pairs.label.value_counts()).to_dict()
    assert large.readings.overlay.nunique() == 6 * small.readings.overlay.nunique()
    assert (large.scores.seed.nunique(), large.scores.instance.nunique()) == (2, 3 * small.scores.instance.nunique())


@given(st.sampled_from(["wrong", "several"]), points, points, st.booleans(), st.sampled_from([Line, checked_line]))
def test_a_line_gives_what_its_reading_holds_in_any_spelling(state, places, fringe, respelled, parse):
    decoy = ',"places":[[0.5,0.5]],"fringe":[],"tolerance":'
    fields = {"state": state, "evidence": [decoy], "comp": 0.5, "violations": {"jump": 2}, "tolerance": 0.1}
    text, whole = logged(**fields, places=places, fringe=fringe), Reading(**fields)
    brief = parse(json.dumps(json.loads(text)).encode() if respelled else text).reading
    assert (list(map(tuple, brief.places)), list(map(tuple, brief.fringe))) == (places, fringe)
    assert {name: getattr(brief, name) for name in fields} == fields
    assert brief.scores() == {"comp": whole.comp, "rub": whole.rub, "final": whole.final}


def test_a_line_with_one_wrong_byte_is_refused_just_where_a_rating_is():
    def valid(parse, text):
        try:
            return bool(parse(text))
        except ValidationError:
            return False

    text = logged(state="right", evidence=[], places=[(0.1, 0.25), (1, 0)], fringe=[(0.5, 0.5)])
    for at in range(len(text)):
        for byte in (b"", *(bytes([one]) for one in b'05.,[]"}e-\0')):
            for damaged in (text[:at] + byte + text[at:], text[:at] + byte + text[at + 1 :]):
                assert valid(Line, damaged) == valid(Rating.model_validate_json, damaged), damaged


@given(st.text(), st.text())
def test_a_rating_key_is_the_key_of_its_facts(digest, rater):
    folder = RunFolder(SMALL)
    instance = folder.instance_record(folder.record().samples[0])
    assert rating_key(digest, instance, rater) == key_of(digest, instance.source, instance.rules.model_dump(), rater)


def test_the_newest_line_counts_whichever_file_holds_it(root):
    first = next(iter(RunFolder(root).ratings().values()))
    for name, year in (("0", 2999), ("z", 1999)):
        line = Rating(key=first.key, rater=first.rater, time=datetime(year, 1, 1, tzinfo=UTC), error=str(year))
        (root / "readings" / f"{name}.jsonl").write_text(line.model_dump_json() + '\n{"cut off')
    assert set(trajprobe.load_run(root).gaps.error) == {"2999"}


def test_a_loaded_run_needs_its_folder_no_more_and_can_be_sent_to_another_process(root):
    run = pickle.loads(pickle.dumps(trajprobe.load_run(root)))
    shutil.rmtree(root)
    pd.testing.assert_frame_equal(run.readings, trajprobe.load_run(SMALL).readings)
    assert gc.isenabled()


def test_table_imports_neither_pandas_nor_jinja():
    command = [sys.executable, "-X", "importtime", "-m", "trajprobe", "table", SMALL]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split()[-1] for line in lines}
    assert "numpy" in imported
    assert not imported & {"pandas", "jinja2"}
