"""Reading the framing of a .wandb file."""

import io

import pytest

from exporters.support.transaction_log import SIGNATURE, Damaged, UnknownVersion, framed, records_in

BLOCK = 32 << 10


def whole(records):
    return b"".join(framed(records))


def read(data, largest_bytes=1 << 20):
    return list(records_in(io.BytesIO(data), largest_bytes))


@pytest.mark.parametrize("room", range(-2, 10))
def test_records_are_whole_wherever_a_block_ends(room):
    records = [b"a" * (BLOCK - 14 - room), b"second", b"c" * (2 * BLOCK + 5), b"last"]
    assert read(whole(records)) == records


def test_a_file_that_is_cut_off_gives_its_whole_records():
    records = [b"first", b"b" * BLOCK, b"last"]
    data, ends = whole(records), [len(whole(records[: count + 1])) for count in range(3)]
    for size in (*range(40), *range(BLOCK - 10, len(data) + 1)):
        assert read(data[:size]) == [record for record, end in zip(records, ends) if end <= size]


@pytest.mark.parametrize("zeros", [1, 7, 100, 3 * BLOCK])
@pytest.mark.parametrize("lost", [0, 2, 9])
def test_zeros_at_the_end_are_no_damage(zeros, lost):
    data = whole([b"first", b"last"])
    assert read(data[: len(data) - lost] + bytes(zeros)) == [b"first", b"last"][: 1 if lost else 2]


@pytest.mark.parametrize("zeroed", [slice(30, 31), slice(19, 3 * BLOCK)])
def test_damage_before_the_end_is_raised_after_the_records_before_it(zeroed):
    data = bytearray(whole([b"first", b"b" * 4 * BLOCK, b"last"]))
    data[zeroed] = bytes(zeroed.stop - zeroed.start)
    records = records_in(io.BytesIO(data), 1 << 20)
    assert next(records) == b"first"
    with pytest.raises(Damaged):
        next(records)


def test_a_record_that_is_too_large_is_empty():
    assert read(whole([b"first", b"b" * 3 * BLOCK, b"last"]), BLOCK) == [b"first", b"", b"last"]


def test_a_later_version_is_refused():
    with pytest.raises(UnknownVersion):
        read(SIGNATURE + b"\1")
