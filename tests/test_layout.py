"""What stands above and beside the rides in a file: titles, comments, headers and index columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wmjax as wm
from wmjax.rides.corpus import Corpus
from wmjax.rides.text import read_driven

PAIRS, RIDES = ["10 20", "30 40"], ["10 20 N E end", "30 40 S end"]


def world_of(ids):
    return wm.World.build(ids, np.zeros((len(ids), 2)), np.full((len(ids), 8), -1))


NUMBERED = world_of([str(number) for number in range(50)])
NAMED = world_of(["harlem", "soho", "café", "việt"])


@pytest.fixture
def read(tmp_path):
    def lines_of(text, reader=wm.read_pairs, world=NUMBERED):
        (tmp_path / "file").write_text(text, encoding="utf-8")
        return wm.format_rides(reader(tmp_path / "file", world), world)

    return lines_of


def as_corpus(path, world):
    corpus = Corpus.open(path, world)
    return wm.Rides.joined([corpus.block(0, 0), corpus.block(0, 0, held_out=True)])


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize(
    "above",
    [
        "Tuesday",
        "Tuesday rides",
        "Taxi rides, March 2026\n\nSecond try",
        "Rides from Monday to Friday",
        "Origin destination samples",
        "The demo, after run 3",
        "sep=;",
        "# 10 20 N end",
        "#seed 3\n# from here to there",
        "# origin goal",
    ],
)
def test_a_title_or_a_comment_makes_no_difference(read, above, separator):
    for reader, lines in [(wm.read_pairs, PAIRS), (wm.read_rides, RIDES), (as_corpus, RIDES)]:
        first, second = (line.replace(" ", separator) for line in lines)
        assert sorted(read(f"{above}\n{first}\n# from here to there\n{second}\n", reader)) == lines


@given(
    st.sampled_from([PAIRS, RIDES]), st.integers(0, 4), st.sampled_from(["x", "x ", "#N/A", "99", "-"]), st.booleans()
)
def test_a_typo_in_the_first_ride_is_refused(tmp_path_factory, lines, place, typo, titled):
    path = tmp_path_factory.mktemp("rides") / "rides.txt"
    path.write_text("Tuesday\n" * titled + f"{lines[0][:place]}{typo}{lines[0][place:]}\n{lines[1]}\n")
    for reader in (wm.read_pairs, wm.read_rides):
        with pytest.raises(wm.InputError, match=f"row {1 + titled}: unknown intersection"):
            reader(path, NUMBERED)


@pytest.mark.parametrize(
    "first",
    [
        "Harlem Soho",
        "harlm sohoo",
        "harlemsoho",
        "77 88",
        "x y N end",
        "Times Square soho N E end",
        "Old Times Sq,soho",
        "har lem soho",
        "harlemsoho a long note",
    ],
)
def test_a_first_ride_with_both_ends_wrong_is_no_title(read, first):
    with pytest.raises(wm.InputError, match="row 1: unknown intersection"):
        read(f"{first}\nsoho{',' if ',' in first else ' '}harlem\n", world=NAMED)


def test_a_title_is_only_above_the_rides(read):
    for text, row in [("10 20\nTuesday rides\n30 40", 2), ("Tuesday rides\nof another city", 1), ("#N/A 20\n1 2", 1)]:
        with pytest.raises(wm.InputError, match=f"row {row}: unknown intersection"):
            read(text)
    with pytest.raises(wm.InputError, match="row 1: unknown intersection 'x'"):
        read("x 20 N end\norigin goal\n30 40 S end")
    with pytest.raises(wm.InputError, match="row 3: unknown intersection '#3'"):
        read("# pairs\n#1 #2\n#3 #1", world=world_of(["#1", "#2"]))


def test_a_header_in_a_comment_chooses_the_columns(read):
    assert read("# goal origin\n20 10\n40 30") == read("# trip origin goal\n7 10 20\n3 30 40") == PAIRS
    with pytest.raises(wm.InputError, match=r"row 2: .* below other rides"):
        read("10 20\n# goal origin\n40 30")


@given(
    names=st.sampled_from([None, ["origin", "goal"], ["V1", "V2"]]),
    index=st.sampled_from([None, [0, 1], [1, 2], [7, 3]]),
    header=st.booleans(),
    label=st.sampled_from([None, False, "trip"]),
    separator=st.sampled_from([",", ";", "\t", " "]),
)
def test_a_data_frame_gives_its_pairs_or_names_the_doubt(tmp_path_factory, names, index, header, label, separator):
    """`index_label=False` writes what R does. Left out are the two forms that are a plain file of other pairs too."""
    if (index == [7, 3] and not header) or (separator == " " and header and not names and not index):
        return
    path, frame = tmp_path_factory.mktemp("pairs") / "pairs", pd.DataFrame([[10, 20], [30, 40]], index, names)
    frame.to_csv(path, sep=separator, index=bool(index), header=header, index_label=label)
    try:
        assert wm.format_rides(wm.read_pairs(path, NUMBERED), NUMBERED) == PAIRS
    except wm.InputError as error:
        assert "may be" in str(error) and "name every column in a header" in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n10,20\n30,40", "row 1: '0,1' may be a header of column numbers or a pair"),
        ("0\t1\n10\t20\n30\t40", "row 1: .* may be a header of column numbers"),
        (",0,1\n0,10,20\n1,30,40", "row 1: ',0,1' may be a header of column numbers"),
        ("0 1\n7 10 20\n3 30 40", "row 1: '0 1' may be a header of column numbers"),
        ('"origin" "goal"\n"7" 10 20\n"3" 30 40', "row 2: each row has one more cell than the header"),
        ('"origin" "goal" "moves"\n"1" 10 20 "N end"', "row 2: each row has one more cell than the header"),
        ("0,10,20,N,end\n1,30,40,S,end", "row 1: the first column of '0,10,20,N,end' may be an index or the origin"),
        ("trip pickup dropoff\n7 10 20\n3 30 40", "row 2: the first column"),
        ("dropoff,pickup\n20,10", "row 1: .* 'dropoff,pickup' may be a typo, a header or a title"),
        ("dropoff, pickup\n20, 10", "row 1: .* 'dropoff, pickup' may be a typo, a header or a title"),
        ("Run 3 of the demo\n10 20", "row 1: .* may be a typo, a header or a title; .* start a title with #"),
    ],
)
def test_doubtful_columns_are_refused(read, text, message):
    for reader in (wm.read_pairs, wm.read_rides, as_corpus):
        with pytest.raises(wm.InputError, match=message):
            read(text, reader)


def test_a_title_above_a_header_may_name_intersections(read):
    assert read("Run 3 of the demo\n,origin,goal\n0,10,20\n1,30,40") == PAIRS


@pytest.mark.parametrize(
    "lines", [["0 1", "0 2"], ["0 20 N end", "1 40 S end"], ["10 20 7", "30 40 9"], ["0 20 7", "1 40 end"]]
)
def test_plain_lines_give_their_first_two_words(read, lines):
    """The third is what an untrained model drives."""
    assert read("\n".join(lines), wm.read_rides) == lines
    assert read("\n".join(lines)) == [" ".join(line.split()[:2]) for line in lines]


def test_whole_numbers_saved_as_floats_are_ids_unless_digits_are_in_doubt(read, tmp_path):
    np.savetxt(tmp_path / "saved", [[10, 20], [30, 40]])
    assert read((tmp_path / "saved").read_text()) == read("10.0,20.0\n30.0,40.0") == PAIRS
    for doubtful in ("1.000", "1.2e+03", "1.5e+00"):
        with pytest.raises(wm.InputError, match="unknown intersection"):
            read(f"1 {doubtful}", world=world_of(["1", "1000", "1200"]))


def test_an_accent_may_follow_its_letter(read):
    for reader in (wm.read_rides, as_corpus):
        assert read("Tuesday\ncafe\u0301 viê\u0323t N cafe\u0301", reader, NAMED) == ["café việt N café"]
    assert read("café soho", world=world_of(["cafe\u0301", "soho"])) == ["cafe\u0301 soho"]
    assert read("café cafe\u0301", world=world_of(["cafe\u0301", "café"])) == ["café cafe\u0301"]


def test_pairs_are_not_judged_as_rides(read):
    with pytest.raises(wm.InputError, match="has no moves, only origins and goals"):
        read("origin,goal,moves\n10,20,\n30,40,", read_driven)
    assert read("10 20\n10 10 end", read_driven) == ["10 20", "10 10 end"]
