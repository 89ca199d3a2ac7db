"""A job identifies an image file by the file's content."""

import os

from PIL import Image

from makeway.jobs.inputs.images import ImageFiles
from makeway.jobs.inputs.table import TableInput, read_rows
from makeway.jobs.options import BatchOptions
from makeway.tables.assumptions import ReadOptions
from tests.support.tables import saved, table_input


def test_a_replaced_image_with_the_same_size_and_time_makes_another_job(tmp_path):
    def job_with(colour):
        Image.new("RGB", (8, 8), colour).save(path := tmp_path / "in" / "a.tif")
        os.utime(path, (1000, 1000))
        return path.stat().st_size, table_input(path.parent, "Which colour?").digest

    (tmp_path / "in").mkdir()
    (size, red), (same_size, blue) = job_with("red"), job_with("blue")
    assert size == same_size and red != blue
    assert job_with("red") == (size, red)


def test_a_sample_reads_only_its_own_images(tmp_path, monkeypatch):
    stamped = []
    monkeypatch.setattr(ImageFiles, "stamp", lambda _, cells: stamped.append(cells) or [])
    path = saved(tmp_path, "a.csv", "photo\n" + "".join(f"{n}.png\n" for n in range(20)))
    options = BatchOptions(prompt="Look", image="photo", sample=2)
    table = TableInput(path, read_rows(path, "Look", ReadOptions(), ["photo"]), options)
    assert len(stamped) == 2 and stamped == list(table.rows())
