import codecs

import pytest

from gpuroi.errors import UsageError
from gpuroi.files.record import Record


def no_upgrade(line):
    raise ValueError


def numbers_in(path):
    return [entry["number"] for entry in Record(path, no_upgrade).entries()]


@pytest.fixture
def path(tmp_path):
    record = Record(tmp_path / "acts.jsonl", no_upgrade)
    for number in range(3):
        record.append({"number": number}, tab=number % 2)
    return record.path


def test_every_cut_and_every_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    cut = (whole[:end] for end in range(len(whole) - 1))
    changed = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole)))
    first, second, third = whole.splitlines(keepends=True)
    for damaged in (*cut, *changed, first + third, second + first + third, whole + b"Rejected"):
        path.write_bytes(damaged)
        with pytest.raises(UsageError, match=r"acts\.jsonl: .*put back a good copy"):
            numbers_in(path)
    with pytest.raises(UsageError):
        Record(path, no_upgrade).append({"number": 3})
    assert path.read_bytes() == damaged


def test_a_kill_at_any_byte_of_an_append_is_no_damage(path):
    whole, count = path.read_bytes(), (path.parent / ".acts/count").read_bytes()
    Record(path, no_upgrade).append({"number": 3})
    line = path.read_bytes().removeprefix(whole)
    for torn in (*(line[:end] for end in range(0, len(line), 7)), line[:-1], line, bytes(40)):
        path.write_bytes(whole + torn)
        (path.parent / ".acts/count").write_bytes(count)
        Record(path, no_upgrade).append({"number": 4})
        assert numbers_in(path) == ([0, 1, 2, 3, 4] if torn.endswith((b"}", b"\n")) else [0, 1, 2, 4])


def test_the_way_out_that_the_message_gives_works(path):
    first, second, third = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(first + second[:9] + bytes(8) + second[17:] + third)
    with pytest.raises(UsageError, match=r"line 2 cannot be read.* delete that line and .*count$"):
        numbers_in(path)
    path.write_bytes(first + third)
    (path.parent / ".acts/count").unlink()
    assert numbers_in(path) == [0, 2]
    path.unlink()
    Record(path, no_upgrade).append({"number": 9})
    assert numbers_in(path) == [9]


def test_an_editor_may_save_it_in_its_own_way(path):
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n").strip())
    Record(path, no_upgrade).append({"number": 3})
    assert numbers_in(path) == [0, 1, 2, 3]


def test_each_tab_undoes_its_own_acts_from_the_last(path):
    record = Record(path, no_upgrade)
    for number in (2, 0):
        act = record.last_act(0)
        assert act["number"] == number
        record.append({"undoes": act["id"]}, 0)
    assert record.last_act(0) is record.last_act(None) is None
    assert [entry["number"] for entry in record.standing()] == [1]
