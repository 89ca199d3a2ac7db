"""Test Parquet files that have nanosecond times or large cells."""

import json

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from makeway.errors import RequestError
from makeway.tables import read_parquet
from tests.support.tables import prompts, read, written

STAMP, TIME, SPAN = pa.timestamp("ns"), pa.time64("ns"), pa.duration("ns")
COUNT = 1_700_000_000_123_456_789
EXACT = {
    "id": pa.array(["a", "b", "c"]),
    "stamp": pa.array([COUNT, -1, None], pa.timestamp("ns", "Europe/Paris")),
    "time": pa.array([3_600_000_000_007, 0, None], TIME),
    "span": pa.array([1_500_000_001, -COUNT, None], SPAN),
    "list": pa.array([[COUNT, None, 1000], [], None], pa.list_(STAMP)),
    "pair": pa.array([[1, 2], [3, COUNT], [0, 0]], pa.list_(SPAN, 2)),
    "struct": pa.array(
        [{"at": 5, "all": [COUNT], "n": "x"}, {}, None],
        pa.struct({"at": TIME, "all": pa.large_list(pa.timestamp("ns", "UTC")), "n": pa.string()}),
    ),
    "map": pa.array([[(COUNT, 7)], [], None], pa.map_(STAMP, SPAN)),
}


def saved_table(tmp_path, columns, **options):
    pq.write_table(pa.table(columns), tmp_path / "in.parquet", **options)
    return tmp_path / "in.parquet"


def test_nanoseconds_stay_in_every_type_and_at_every_depth(tmp_path):
    source = saved_table(tmp_path, EXACT)
    back = pq.read_table(written(source, "{id}", tmp_path / "out.parquet", {}))
    assert back.select(list(EXACT)).equals(pq.read_table(source))


def test_nanoseconds_stay_in_text(tmp_path):
    output = written(saved_table(tmp_path, EXACT), "{id}", tmp_path / "out.jsonl", {})
    first, second, _ = map(json.loads, output.read_text().splitlines())
    assert [first[name] for name in ("stamp", "time", "span", "list")] == [
        "2023-11-14 23:13:20.123456789+01:00",
        "01:00:00.000000007",
        1.500000001,
        ["2023-11-14T22:13:20.123456789", None, "1970-01-01T00:00:00.000001"],
    ]
    assert (second["time"], second["span"]) == ("00:00:00", "-1700000000.123456789")


LARGE = "ab" * 50_000
REPEATED = {
    "text": pa.array([LARGE] * 300),
    "category": pa.array([LARGE] * 300).dictionary_encode(),
    "view": pa.array([LARGE] * 300, pa.string_view()),
    "bytes": pa.array([LARGE.encode()] * 300, pa.large_binary()),
    "list": pa.array([[LARGE]] * 300),
    "struct": pa.array([{"n": 1, "text": LARGE}] * 300),
    "map": pa.array([[("k", LARGE)]] * 300, pa.map_(pa.string(), pa.string())),
    "distinct": pa.array([f"{n}{LARGE}" for n in range(300)]),
}


@pytest.fixture
def unpacked(monkeypatch):
    """Return a list that collects the number of rows in each record batch that Arrow unpacks."""
    counts, iter_batches = [], pq.ParquetFile.iter_batches

    def counted(*arguments, **options):
        for part in iter_batches(*arguments, **options):
            counts.append(len(part))
            yield part

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    return counts


@pytest.mark.parametrize("kind", REPEATED)
def test_large_cells_are_unpacked_a_few_at_a_time(tmp_path, unpacked, kind):
    (_, *rows), _ = read(saved_table(tmp_path, {"a.b": REPEATED[kind]}))
    assert len(rows) == 300 and len(rows[-1][0]) >= len(LARGE)
    assert max(unpacked) * len(LARGE) <= 8 * 2**20


def test_large_cells_of_other_writers_and_encodings(tmp_path, unpacked):
    deltas = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    path = saved_table(tmp_path, {"text": REPEATED["text"]}, **deltas)
    assert prompts(path, "{text}") == [LARGE] * 300
    pl.DataFrame({"text": [LARGE] * 300, "list": [[LARGE]] * 300}).write_parquet(path)
    assert prompts(path, "{text}") == [LARGE] * 300
    assert max(unpacked) * len(LARGE) <= 8 * 2**20


def test_small_rows_are_unpacked_many_at_a_time(tmp_path, unpacked):
    read(saved_table(tmp_path, {"text": [f"Row {n}" for n in range(5000)]}))
    assert max(unpacked) == 1024


@pytest.mark.parametrize(
    "cells", [[letter * 5000 for letter in "abc"], [[0] * 5000] * 3], ids=["text", "lists"]
)
def test_rows_past_the_limit_are_refused_unread(tmp_path, monkeypatch, unpacked, cells):
    monkeypatch.setattr(read_parquet, "MAX_ROW_BYTES", 4000)
    with pytest.raises(RequestError, match="one of the rows 1 to 3: The row is too long"):
        read(saved_table(tmp_path, {"text": cells}))
    assert not unpacked


def test_one_row_past_the_limit_is_named(tmp_path):
    cells = ["a"] * 70 + ["b" * 26_000_000] + ["c"] * 29
    with pytest.raises(RequestError, match="row 71: The row is too long"):
        read(saved_table(tmp_path, {"text": cells}, row_group_size=50))
