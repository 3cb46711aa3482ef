import csv
import io
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajprobe.analysis.rows import Pair
from trajprobe.analysis.sheets import grid, read_sheet
from trajprobe.probes.labels import LABELS

HEAD = "instance,from_step,to_step,label\n"
ONE = HEAD + "a,1,2,stable\n"
NOTED = "instance,from_step,to_step,label,notes\n"
OWN = ",".join(Pair._fields) + "\n"
WIDE = "instance,1→2,4-10\n"
SPELLINGS = {
    "unreadable": ["unreadable", "Unrecognizable", "unrecognisable", "not readable"],
    "stable": ["stable", "Stable.", "no change", "correct→correct", "ｓｔａｂｌｅ"],
    "right_to_wrong": ["right_to_wrong", "correct→wrong", "right => incorrect", "Right ? Wrong", "C→W"],
    "wrong_to_right": ["wrong_to_right", "wrong -> right", "Wrong–Correct", "self-correction", "incorrect to correct"],
    "wrong_to_wrong": ["wrong_to_wrong", "Wrong→Wrong′", "wrong --> wrong’", "wrong?wrong?", "wrong-to-wrong´"],
}
HEADINGS = [["model", "Model name"], ["task"], ["instance", "Sample", "ID"], ["seed"]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheets")

    def read(content, name="labels.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sheet(folder / name)

    return read


def brief(sheet):
    return [(pair.instance, pair.from_step, pair.to_step, pair.label) for pair in sheet.pairs]


def test_defaults(read):
    sheet = read(ONE + "a,2,3,unreadable\n")
    assert sheet.pairs == [
        Pair("labels", "", "a", 0, 1, 2, "stable", "", None, None, "stable"),
        Pair("labels", "", "a", 0, 2, 3, "unreadable", "", None, None, None),
    ]
    assert (sheet.given, sheet.domains, sheet.skills, sheet.notices) == ({"instance"}, {}, {}, [])


def test_a_runs_own_file(read):
    sheet = read(OWN + "m,maze,'-a,'-3,4,10,unreadable,lv1,several,right,wrong_to_right\n")
    assert sheet.pairs == [
        Pair("m", "maze", "-a", -3, 4, 10, "unreadable", "lv1", "several", "right", "wrong_to_right")
    ]
    assert sheet.given == {"model", "task", "instance", "seed", "level", "from_state", "to_state"}
    assert not sheet.notices


@pytest.mark.parametrize(
    ("label", "beside", "expected"),
    [
        ("wrong_to_right", "wrong,wrong,stable", (None, None, "wrong_to_right")),
        ("wrong_to_wrong", "wrong,wrong,stable", ("wrong", "wrong", "wrong_to_wrong")),
        ("unreadable", "right,right,stable", (None, None, None)),
        ("stable", "several,right,wrong_to_right", (None, None, "stable")),
    ],
)
def test_a_corrected_label_wins(read, label, beside, expected):
    sheet = read(OWN + f"m,t,a,0,1,2,{label},lv1,{beside}\n")
    assert (sheet.pairs[0].label, *sheet.pairs[0][-3:]) == (label, *expected)
    assert "do not fit the label" in sheet.notices[0] and "line 2" in sheet.notices[0]


@pytest.mark.parametrize(("label", "cell"), [(label, cell) for label in LABELS for cell in SPELLINGS[label]])
def test_spellings(read, label, cell):
    assert brief(read(HEAD + f"a,1,2,{cell}\n")) == [("a", 1, 2, label)]


@pytest.mark.parametrize(
    "cell",
    [
        *["changed", "correct", "wrong", "same", "corrected", "not stable", "1", "n/a", "wrong→right→wrong"],
        *["?", "stable?", "wrong→wrong?", "wrong?right?", "wrong? right", "right←wrong", "wrong/right"],
    ],
)
def test_doubtful_labels_are_refused(read, cell):
    with pytest.raises(ValueError, match="line 3: unknown label") as caught:
        read(ONE + f"b,1,2,{cell}\n")
    assert f'"{cell}"' in str(caught.value) and ", ".join(LABELS) in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "instance,Sample,ID,from,to,label\na,x,1,4,10,stable",
        "Video,Steps,Transition\na,4?10,stable",
        "Video,Transition,Label\na,step 4 to step 10,stable",
        "model,seed,instance,From (step),To (step),label\n,,a,4E+00,1.0E+01,stable",
        "Name,2026-04-10\nID,Seed,4→10\na,0,stable",
        '"Labels; first pass\nof two"\nID;FROM;TO;Label\na;4,0;10,00;stable',
        "sep=|\nID|FROM|TO|Label\na|4|10|stable",
    ],
)
def test_headers(read, text):
    assert brief(read(text)) == [("a", 4, 10, "stable")]


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (ONE + "a,2,3,\n", "no label yet are left out: line 3."),
        (ONE + "a,2,3\n" * 7, "line 7 and 2 more."),
        (WIDE + "a,stable,\n", "no label yet are left out: line 2 (4→10)."),
        (ONE + "a,1,2,STABLE\n", "counted once: line 3 (as line 2)."),
        (ONE + "A,1,2,stable\n", 'count as one: "A" as "a".'),
        (ONE + "Total,1,2,1\n", 'passed over: line 3 ("Total 1 2 1").'),
        ("Labels:,stable,unreadable\n" + ONE, "passed over: line 1"),
        (ONE + "stable,1,100%\n", "passed over: line 3"),
        (ONE + "Checked twice, on Monday\n", "passed over: line 3"),
        ("label,id,steps\nstable,a,1-2\nChecked twice\n", "passed over: line 3"),
        (WIDE + "a,stable\nTotal,1,0\n", "passed over: line 3"),
        ("id,steps,label,Label (checked)\na,1-2,stable,unreadable\n", 'not read: column 4 ("Label (checked)").'),
        (HEAD + "a,1,2,stable,or not\n", "not read: column 5 (no heading)."),
        ("id,steps,label,from_state\na,1-2,stable,right\n", 'not read: column 4 ("from_state").'),
    ],
)
def test_what_is_left_out_is_said(read, text, notice):
    sheet = read(text)
    assert brief(sheet) == [("a", 1, 2, "stable")]
    assert any(notice in one for one in sheet.notices), sheet.notices


def test_a_missing_prime_is_noted(read):
    sheet = read(HEAD + "a,1,2,wrong_to_wrong\na,2,3,wrong->wrong'\na,3,4,wrong -> wrong\n")
    assert {pair.label for pair in sheet.pairs} == {"wrong_to_wrong"}
    assert len(sheet.notices) == 1 and sheet.notices[0].endswith("stayed the same: line 4.")


def test_traits_need_stand_on_one_row_only(read):
    sheet = read(
        "task,id,steps,label,level,domain,skills\n"
        "t,a,1-2,stable,,,\nt,a,2-3,stable,lv1,Puzzles,planning; spatial\n"
        "t,b,1-2,stable,LV 1,puzzles,\"['Planning']\"\nt,c,1-2,stable,lv2,,\n"
    )
    assert [pair.level for pair in sheet.pairs] == ["lv1", "lv1", "lv1", "lv2"]
    assert sheet.domains == {("t", "a"): "Puzzles", ("t", "b"): "Puzzles"}
    assert sheet.skills == {("t", "a"): ["planning", "spatial"], ("t", "b"): ["planning"]}
    assert "Some instances have no domain: t/c." in sheet.notices


def test_names_that_differ_stay_apart(read):
    names = ["1 11", "11 1", "01", "1", "a-b", "a_b", "total", "stable", "id"]
    assert [pair.instance for pair in read(HEAD + "".join(f"{one},1,2,stable\n" for one in names)).pairs] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n,,\n", "the file is empty"),
        ("a,1,2,stable\n", "no header is in the first 100 rows"),
        ("Title\ninstance;from;to\n", "line 2: the header has no column for the label"),
        ("instance,from,label\n", "line 1: the header has no column for the two steps"),
        ("task,from,to,label\n", "line 1: the header has no column for the instance"),
        ("Sample,ID,from,to,label\n", 'line 1: the columns "Sample" and "ID" could each be the instance'),
        ("id,steps,label,Label\n", 'line 1: the columns "label" and "Label" could each be the label'),
        (HEAD + "a,1,2,\n", "no pair is labelled below the header on line 1"),
        ("b,1,2,stable\n" + ONE, "line 1: this row is above the header on line 2"),
        (ONE + OWN + "m,t,b,0,1,2,stable\n", "line 2: this row is above the header on line 3"),
        (ONE + "instance,to_step,from_step,label\n", "line 3: this header has other columns than that on line 1"),
        (WIDE + "a,stable,stable\ninstance,2→3,4-10\n", "line 3: this header has other columns"),
        (ONE + "\nA ,1.0,2,unreadable\n", 'line 4: "a" at 1→2 is unreadable here, but stable on line 2'),
        (
            OWN + "m,t,a,0,1,2,stable,,right,right\nm,t,a,0,1,2,stable,,wrong,wrong",
            'line 3: "a" at 1→2 has other states',
        ),
        (
            OWN + "m,t,a,0,1,2,stable,lv1\nm,t,a,0,1,2,stable,lv2",
            'line 3: "a" has the level "lv2", but "lv1" on line 2',
        ),
        (OWN + "m,t,a,0,1,2,stable,,good,right", 'line 2: unknown state "good"'),
        (OWN + "m,t,a,0,1,2,unreadable,,,,maybe", 'line 2: unknown label "maybe"'),
        (OWN + "m,t,a,0,1,2,\n,t,a,0,2,3,stable", "line 3: the model is empty; unmerge"),
        (OWN + "m,t,a,1.23E+09,1,2,stable", 'line 2: the seed "1.23E+09" is not a plain whole number'),
        (OWN + "m,t,a,1.000,1,2,stable", 'line 2: the seed "1.000" is not'),
        (ONE + ",2,3,stable\n", "line 3: the instance is empty"),
        (ONE + "b,,,stable\n", "line 3: the from_step is empty"),
        (ONE + "b,,,stabel\n", "line 3: the from_step is empty"),
        (ONE + "b,1,stable\n", 'line 3: the to_step "stable" is not'),
        (ONE + "b;1;2;stable\n", "line 3: "),
        (ONE + "count,1,2,stabel\n", 'line 3: unknown label "stabel"'),
        (ONE + "Same as above,2,3,stable\n", 'line 3: the instance "Same as above" seems to stand for the cell above'),
        (ONE + "b,4.5,10,stable\n", 'line 3: the from_step "4.5" is not'),
        (ONE + "b,4,4,stable\n", "line 3: from_step 4 is not below to_step 4"),
        ("id,steps,label\na,early,stable", 'line 2: the interval "early" is not two steps'),
        *[
            (f"id;steps;label\na;{date};stable", f'line 2: the interval "{date}" was turned into a date')
            for date in ("10-Apr", "Oct-20", "04. Okt", "4/10/2026", "2026-04-10", "04.10.26", "4/10", "46122")
        ],
        ("id,2-Jan,20-40\na,stable,stable", 'line 1: the interval "2-Jan" was turned into a date'),
        (WIDE + "a,,stable,stable\n", 'line 2: "stable" is in column 4 (no heading), which is not an interval'),
        ("id,1-2,4-1O\na,stable,stable", 'line 2: "stable" is in column 3 ("4-1O")'),
        (WIDE + "a,stabel,\n", 'line 2: unknown label "stabel"'),
        (NOTED + 'a,1,2,stable,"two\r\nlines"\r\nb,1,2,what\n', 'line 4: unknown label "what"'),
        (NOTED + 'a,1,2,stable,"odd\nb,1,2,stable,\n', "line 2: a quotation mark is left open"),
        (NOTED + 'a,1,2,stable,"odd\nb,1,2,stabel,5"\n', "line 2: a quotation mark is left open"),
        (ONE + '",2,3,stable\n",3,4,stable\n', "line 3: a quotation mark is left open"),
        (WIDE + 'a,stable,stable,"odd\nb,stable\n', "line 2: a quotation mark is left open"),
        pytest.param(ONE + "b" * 200_000, "line 3: a cell is too long", id="long-cell"),
        ((HEAD + "é,1,2,stable").encode("cp1252"), 'not UTF-8 text; save it as "CSV UTF-8"'),
        (ONE.encode("utf-16-le"), 'not UTF-8 text; save it as "CSV UTF-8"'),
    ],
)
def test_errors(read, text, message):
    with pytest.raises(ValueError, match=r"^\S+labels\.csv: ") as caught:
        read(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("count", "summary"), [(3, "3 errors"), (20, "20 errors, of which 8"), (1500, "at least 1,000")]
)
def test_several_errors_are_reported_at_once(read, count, summary):
    with pytest.raises(ValueError) as caught:
        read(HEAD + "a,1,2,what\n" * count)
    first, *rest = str(caught.value).splitlines()
    assert f"labels.csv: {summary}" in first
    assert [line.split(":")[0] for line in rest] == [f"  line {2 + index}" for index in range(min(count, 8))]


def test_files_that_are_not_read(read, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match='workbook; save it as "CSV UTF-8"'):
        read(b"PK\3\4", "labels.XLSX")
    with pytest.raises(ValueError, match="cannot be read: No such file"):
        read_sheet(tmp_path / "absent.csv")
    monkeypatch.setattr(grid, "MAX_BYTES", len(ONE) - 1)
    with pytest.raises(ValueError, match="over the limit"):
        read(ONE)


def test_pandas_is_not_imported():
    code = "import sys, trajprobe.analysis.sheets; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


samples = st.tuples(
    st.sampled_from(["Wan 2.2", "ltx"]),
    st.sampled_from(["maze", "dé"]),
    st.sampled_from(["a", "b, c; d", "-7", "12", 'the "e"']),
    st.integers(0, 2),
)
labelled = st.dictionaries(
    st.tuples(samples, st.sampled_from([(1, 2), (4, 10), (10, 20)])), st.sampled_from(LABELS), min_size=1, max_size=8
)


def typed(labels, random):
    """The labels as the rows of a sheet, in one of the three forms and with every cell respelled."""
    pick = random.choice

    def text(cell):
        cell = unicodedata.normalize(pick(["NFC", "NFD"]), pick([str, str.upper, str.title])(cell))
        return pick(["", " ", "\xa0"]) + "'" * cell.startswith("-") + cell + pick(["", "  ", "\u200b"])

    def number(value):
        return f"{value}{pick(['', '.0', ',0'])}"

    def interval(steps):
        return pick(["→", "->", "-", " to ", " – "]).join(map(str, steps))

    def who(sample):
        return [*map(text, sample[:3]), number(sample[3])]

    cells = {key: text(pick(SPELLINGS[label])) for key, label in labels.items()}
    head, form = [text(pick(names)) for names in HEADINGS], pick(["steps", "interval", "wide"])
    if form == "wide":
        intervals = sorted({steps for _, steps in cells})
        head += map(interval, intervals)
        rows = [[*who(sample), *(cells.get((sample, steps), "") for steps in intervals)] for sample, _ in cells]
    else:
        head += map(text, ["From step", "to", "label"] if form == "steps" else ["interval", "label"])
        spelled = (lambda steps: map(number, steps)) if form == "steps" else (lambda steps: [interval(steps)])
        rows = [[*who(sample), *spelled(steps), cell] for (sample, steps), cell in cells.items()]
    order = random.sample(range(len(head) + 1), len(head) + 1)
    notes = ["notes", *(pick(["", "stable", "blurred,\nthen; sharp"]) for _ in rows)]
    return [[[*row, note][index] for index in order] for row, note in zip([head, *rows], notes, strict=True)]


def saved(rows, random):
    """As a spreadsheet might save them, among titles, empty rows, repeated rows and headers, and a footer."""
    pick, out = random.choice, io.StringIO()
    delimiter, end, spare = pick(",;\t"), pick(["\n", "\r\n", "\r"]), [""] * pick([0, 3])
    out.write(pick(["", "\ufeff"]) + pick(["", f"sep={delimiter}{end}"]))
    lines = [*pick([[], [["Labels, first pass; 4-10"], []]]), rows[0]]
    for row in rows[1:]:
        lines += [row, pick([[], [" "] * 4, rows[0], row])]
    for row in [*lines, pick([[], ["Total", "8"], ["Checked twice"]])]:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=pick([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerow(row + spare)
        out.write(line.getvalue().removesuffix("\r\n") + end)
    return out.getvalue()


@given(labels=labelled, random=st.randoms(use_true_random=True))
def test_any_respelling_gives_the_same_pairs(read, labels, random):
    pairs = read(saved(typed(labels, random), random)).pairs
    found = [(*(name.lower() for name in pair[:3]), *pair[3:7]) for pair in pairs]
    expected = [(model.lower(), *rest, *steps, label) for ((model, *rest), steps), label in labels.items()]
    assert sorted(found) == sorted(expected)
    assert len({pair[:2] for pair in pairs}) == len({sample[:2] for sample, _ in labels})


@given(labels=labelled, random=st.randoms(use_true_random=True))
def test_a_damaged_row_is_never_dropped_silently(read, labels, random):
    lines = [f"i{index},{steps[0]},{steps[1]},{label}," for index, ((_, steps), label) in enumerate(labels.items())]
    row = random.randrange(len(lines))
    start = random.randrange(len(lines[row]))
    lines[row] = (
        lines[row][:start] + random.choice(["", '"', ",", ";", "x"]) + lines[row][start + random.randrange(3) :]
    )
    try:
        sheet = read(NOTED + "\n".join(lines))
    except ValueError:
        return
    assert len(sheet.pairs) == len(lines) or any(f"line {row + 2}" in notice for notice in sheet.notices)
    assert all(pair.label in labels.values() for pair in sheet.pairs)
