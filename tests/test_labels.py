import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajprobe.probes.labels import both_labels, label_pair, same_answer
from trajprobe.probes.records import Reading


def reading(state, *answer, **fields):
    return Reading(state=state, answer=list(answer), evidence=[], **fields)


readings = st.builds(reading, st.sampled_from(["right", "wrong", "several", "unreadable"]), st.sampled_from("ab"))


@pytest.mark.parametrize(
    ("before", "after", "label", "lenient"),
    [
        ("right a", "right b", "stable", "stable"),
        ("wrong a", "wrong a", "stable", "stable"),
        ("wrong a", "wrong b", "wrong_to_wrong", "wrong_to_wrong"),
        ("right a", "wrong a", "right_to_wrong", "right_to_wrong"),
        ("wrong a", "right a", "wrong_to_right", "wrong_to_right"),
        ("several a b", "right a", "unreadable", "wrong_to_right"),
        ("several a b", "several a b", "unreadable", "stable"),
        ("several a b", "wrong b", "unreadable", "wrong_to_wrong"),
        ("unreadable", "right a", "unreadable", "unreadable"),
    ],
)
def test_labels(before, after, label, lenient):
    pair = reading(*before.split()), reading(*after.split())
    assert label_pair(*pair) == label
    assert label_pair(*pair, several_is_wrong=True) == lenient
    assert both_labels(*pair, same_answer) == (label, lenient)


@given(readings, readings, st.booleans())
def test_reversing_a_pair_swaps_only_the_two_directed_labels(one, other, lenient):
    mirror = {"right_to_wrong": "wrong_to_right", "wrong_to_right": "right_to_wrong"}
    forward = label_pair(one, other, several_is_wrong=lenient)
    assert label_pair(other, one, several_is_wrong=lenient) == mirror.get(forward, forward)


def test_grazing_a_cells_edge_is_no_new_answer_but_a_cell_further_is():
    def stops_at(x):
        return reading("wrong", *map(str, range(round(x) + 1)), places=[(0, 0), (1, 0), (x, 0)], tolerance=0.6)

    assert label_pair(stops_at(1.45), stops_at(1.55)) == "stable"
    assert label_pair(stops_at(1), stops_at(2)) == "wrong_to_wrong"


def test_faint_ink_counts_neither_for_nor_against_an_answer():
    short = reading("wrong", "a", places=[(0, 0)], tolerance=0.6)
    fading = reading("wrong", "a", "b", places=[(0, 0)], fringe=[(1, 0)], tolerance=0.6)
    long = reading("wrong", "a", "b", "c", places=[(0, 0), (1, 0)], tolerance=0.6)
    assert label_pair(short, fading) == label_pair(fading, long) == "stable"
    assert label_pair(short, long) == "wrong_to_wrong"


@given(*[st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=least, max_size=5) for least in (1, 0, 1, 0)])
def test_answers_are_the_same_exactly_up_to_their_farthest_place(places, fringe, others, other_fringe):
    farthest = max(
        np.linalg.norm(np.array(near) - place, axis=1).min()
        for own, near in ((places, others + other_fringe), (others, places + fringe))
        for place in own
    )
    other = reading("wrong", "b", places=others, fringe=other_fringe, tolerance=2)
    for tolerance, same in ((farthest, True), (np.nextafter(farthest, -1), False)):
        assert same_answer(reading("wrong", "a", places=places, fringe=fringe, tolerance=tolerance), other) == same


def test_scores_follow_vgi_bench():
    one = reading("wrong", comp=0.5, violations={"a": 0, "b": 1, "c": 2})
    assert (one.rub, one.final) == (0.6111, 0.3055)
