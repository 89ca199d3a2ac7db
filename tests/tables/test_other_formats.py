"""Test Parquet files, compressed text files, and folders of documents as tables."""

import bz2
import datetime
import gzip
import lzma
import zoneinfo
from decimal import Decimal

import docx
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from makeway.errors import RequestError
from makeway.tables import extras
from makeway.tables import read as reading
from makeway.tables.write import check_output, write_table
from tests.support.tables import pdf, prompts, read, saved, table_input, written

NOON = datetime.datetime(2024, 3, 1, 12)
TYPED = {
    "text": pa.array(["é", None], pa.large_string()),
    "small": pa.array([1, None], pa.int8()),
    "large": pa.array([2**64 - 1, 0], pa.uint64()),
    "float": pa.array([0.1, float("-inf")], pa.float32()),
    "price": pa.array([Decimal("1.10"), None], pa.decimal128(6, 2)),
    "day": pa.array([NOON.date(), None]),
    "time": pa.array([NOON.time(), None]),
    "zoned": pa.array([NOON.replace(tzinfo=zoneinfo.ZoneInfo("Europe/Paris")), None]),
    "fine": pa.array([1_700_000_000_123_456_789, 0], pa.timestamp("ns")),
    "span": pa.array([datetime.timedelta(days=1, milliseconds=5), None]),
    "kind": pa.array(["a", "b"]).dictionary_encode(),
    "bytes": pa.array([b"\0\xff", None]),
    "nested": pa.array([{"when": [NOON], "on": NOON.date(), "n": 1}, None]),
    "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
    "flag": pa.array([True, False]),
}


def test_parquet_keeps_its_types_and_values(tmp_path):
    pq.write_table(pa.table(TYPED), source := tmp_path / "in.parquet")
    assert prompts(source, "{text} {price} {day} {zoned} {small}")[0] == (
        "é 1.10 2024-03-01 2024-03-01 12:00:00+01:00 1"
    )
    back = pq.read_table(written(source, "{kind}", tmp_path / "out.parquet", {"text": "A"}))
    assert back.select(list(TYPED)).equals(pq.read_table(source))
    assert back["output"].to_pylist() == ["A", "A"]
    sheet = openpyxl.load_workbook(written(source, "{kind}", tmp_path / "o.xlsx", {})).active
    assert sheet["H2"].value == "2024-03-01 12:00:00+01:00"


def test_a_parquet_column_gets_the_type_that_fits_all_its_cells(tmp_path):
    rows = [[None, 1, 1, [], {}, True]] * 20_000 + [[3, 0.5, "x", ["a"], {}, 0.5]]
    write_table(tmp_path / "o", ".parquet", list("abcdef"), rows, own=0, from_csv=False)
    first, *_, last = pq.read_table(tmp_path / "o").to_pylist()
    assert list(first.values()) == [None, 1.0, "1", [], "{}", "true"]
    assert list(last.values()) == [3, 0.5, "x", ["a"], "{}", "0.5"]


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_text_reads_and_writes_as_plain(tmp_path, suffix, packer):
    content = "id;text\r\n1;Très déçu\r\n".encode("cp1252")
    packed = saved(tmp_path, f"a.csv.{suffix}", packer.compress(content))
    assert read(packed) == read(saved(tmp_path, "a.csv", content))
    for kind in ("csv", "jsonl"):
        path = tmp_path / f"out.{kind}.{suffix}"
        write_table(path, f".{kind}.{suffix}", ["text"], [["é"]], own=1, from_csv=False)
        assert "é" in packer.decompress(path.read_bytes()).decode()
        assert prompts(path, "{text}") == ["é"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv.gz", gzip.compress(b"text\nsome words\n")[:-9], "Can't unpack"),
        ("a.csv.gz", b"text\nplain\n", "Can't unpack"),
        ("a.csv.gz", gzip.compress(b""), "is empty"),
        ("a.csv.gz", gzip.compress(b"a\n" * 9999), "larger than the limit"),
        ("a.parquet", b"text\na\n", "as Parquet"),
        ("a.xlsx.gz", gzip.compress(b"a"), "Unpack"),
    ],
    ids=range(6),
)
def test_faults(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(reading, "MAX_BYTES", 9999)
    with pytest.raises(RequestError, match=cause):
        read(saved(tmp_path, name, content))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(RequestError, match=r"makeway\[parquet\]"):
        check_output(tmp_path / "out.parquet")
    with pytest.raises(RequestError, match=r"makeway\[documents\]"):
        read(saved(tmp_path, "a.pdf", pdf("Hi")).parent)


def test_a_folder_has_a_row_for_each_document(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "sub").mkdir()
    document = docx.Document()
    paragraph = document.add_paragraph("Dear ")
    inserted = paragraph._p.makeelement(docx.oxml.ns.qn("w:ins"))
    inserted.append(paragraph.add_run("Ann")._r)
    paragraph._p.append(inserted)
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["Total", "5"], strict=True):
        cell.text = text
    document.save(folder / "sub" / "d.docx")
    files = {
        "a.md": "# Très déçu\r\nOui".encode("cp1252"),
        "b.PDF": pdf("An invoice"),
        "c.txt": "word " * 9000,
        "cut.docx": b"PK",
        "scan.pdf": pdf(""),
        **dict.fromkeys([".hidden.txt", "~$d.docx", "out.csv"], "x"),
    }
    for name, content in files.items():
        saved(folder, name, content)
    (_, *rows), assumed = read(folder, "{text}")
    assert dict(rows) == {
        "a.md": "# Très déçu\nOui",
        "b.PDF": "An invoice",
        "c.txt": files["c.txt"].strip(),
        "cut.docx": "",
        "scan.pdf": "",
        "sub/d.docx": "Dear Ann\nTotal\t5",
    }
    assert "other files are no rows: 1 .csv" in assumed and "cp1252" in assumed
    table = table_input(folder, "{file}: {text}")
    faults = list(filter(None, map(table.task.prompt.fault, table.rows())))
    assert faults[0].startswith("Can't read cut.docx") and "may be a scan" in faults[1]
    book = openpyxl.load_workbook(written(folder, "{text}", tmp_path / "o.xlsx", {}))
    first, _ = book.active["B4"].value.split("…")
    assert first + book["Long cells"]["D2"].value == files["c.txt"].strip()
    assert prompts(folder / "b.PDF", "{file} {text}") == ["b.PDF An invoice"]


def test_parquet_keeps_the_order_of_categories(tmp_path):
    order = ["low", "unused", "high"]
    pandas = pd.DataFrame({"a": pd.Categorical(["high", None, "low"], order, ordered=True)})
    pandas.to_parquet(source := tmp_path / "in.parquet")
    back = pd.read_parquet(written(source, "{a}", tmp_path / "o.parquet", {}))
    pd.testing.assert_series_equal(back["a"], pandas["a"])
    polars = pl.DataFrame({"a": pl.Series(["high", None, "low"], dtype=pl.Enum(order))})
    polars.write_parquet(source)
    back = pl.read_parquet(written(source, "{a}", tmp_path / "o.parquet", {}))
    assert back["a"].equals(polars["a"], check_dtypes=True)
