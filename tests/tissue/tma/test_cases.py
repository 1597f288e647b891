import numpy as np
import pytest

from gpuroi.errors import InputError
from gpuroi.settings.run import ORIENTATIONS
from gpuroi.tissue.regions import MISSING, OK, Region
from gpuroi.tissue.tma.cases import CONTRADICTED, NOT_IN_MAP, TURNS, UNVERIFIED, assign_cases
from gpuroi.tissue.tma.cores import UNCERTAIN_POSITION, core_name


def cores(*rows):
    """o is a core, ? one in an uncertain block, . a missing one, and | an aisle."""
    return [
        Region(
            core_name(row, column),
            None,
            OK if mark in "o?" else MISSING,
            row,
            column,
            None if mark == "|" else 1,
            flags=(UNCERTAIN_POSITION,) if mark == "?" else (),
        )
        for row, marks in enumerate(rows)
        for column, mark in enumerate(marks)
    ]


def cases(*rows):
    return np.array([[mark.strip(".") for mark in row] for row in rows], object)


def outcome(regions, grid, orientation=None):
    regions = assign_cases(regions, grid, orientation)
    return "".join(region.case or "." for region in regions), {flag for r in regions for flag in r.flags}


SQUARE = cores("..o", "ooo", "ooo"), cases("..a", "bcd", "efg")
UNDO = {"rotate-90": "rotate-270", "rotate-270": "rotate-90"}


def test_the_turns_are_the_options_and_rotate_clockwise():
    assert tuple(TURNS) == ORIENTATIONS
    assert TURNS["rotate-90"](cases("ab", "cd")).tolist() == [["c", "a"], ["d", "b"]]
    assert len({str(turn(cases("ab", "cd"))) for turn in TURNS.values()}) == 8


def test_blanks_that_fit_one_way_verify_the_map():
    assert outcome(*SQUARE) == ("..abcdefg", set())


@pytest.mark.parametrize("orientation", ORIENTATIONS[1:])
def test_a_turned_map_fails_until_its_orientation_is_given(orientation):
    turned = TURNS[UNDO.get(orientation, orientation)](SQUARE[1])
    with pytest.raises(InputError, match=f"fits better as {orientation}:.*--tma-orientation"):
        assign_cases(SQUARE[0], turned, None)
    assert outcome(SQUARE[0], turned, orientation) == ("..abcdefg", set())


def test_a_given_orientation_is_obeyed_but_flagged_against_the_evidence():
    assert outcome(*SQUARE, "flip-vertical") == ("efgbcd..a", {CONTRADICTED, NOT_IN_MAP})


@pytest.mark.parametrize(
    ("regions", "grid"),
    [(cores("ooo", "ooo"), cases("abc", "def")), (cores(".o.", "ooo"), cases(".ab", "cde"))],
)
def test_a_tie_is_unverified(regions, grid):
    assert outcome(regions, grid)[1] == {UNVERIFIED}
    assert outcome(regions, grid, "as-is")[1] == set()


def test_lost_cores_keep_their_cases():
    assert outcome(cores(".ooo", "....", "oo.o"), cases(".abc", "defg", "hijk")) == (".abcdefghijk", set())


@pytest.mark.parametrize("grid", [cases("ab", "cd"), cases("abc", "def", "ghi"), cases("abc")])
def test_a_map_of_another_shape(grid):
    with pytest.raises(InputError, match=r"but the cores lie in 2 × 3; compare"):
        assign_cases(cores("ooo", "ooo"), grid, None)


def test_a_transposed_shape_names_the_way_out():
    with pytest.raises(InputError, match="would fit as transpose: check"):
        assign_cases(cores(".oo", "ooo"), cases(".a", "bc", "de"), None)


@pytest.mark.parametrize("grid", [cases(".a.bc", "de.fg"), cases(".abc", "defg"), cases(".a..bc", "de..fg")])
def test_an_aisle_may_be_left_out_of_the_map(grid):
    assert outcome(cores(".o|oo", "oo|oo"), grid) == (".a.bcde.fg", set())


@pytest.mark.parametrize(
    ("regions", "grid"),
    [(cores("oo|oo", "oo|oo"), cases("abcde", "fghij")), (cores("ooo", "...", "ooo"), cases("abc", "def"))],
    ids=["an aisle and a lost outer column", "a lost row and a short map"],
)
def test_two_faults_that_cancel_do_not_shift_cases(regions, grid):
    with pytest.raises(InputError, match="the map has 2 rows"):
        assign_cases(regions, grid, None)


def test_cores_of_uncertain_position_get_no_case():
    assert outcome(cores(".o|?", "oo|?"), cases(".ab", "cde"))[0] == ".a..cd.."
