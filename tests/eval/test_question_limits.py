"""Question files that are large, or stand for something large."""

import time
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from backends.errors import UserError
from eval.loaders.tables import read_table
from tests.question_files import delimited, load, one, pictures, text


@pytest.fixture(autouse=True)
def scans():
    pictures("a.png")


def with_peak(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def repeated(value, times):
    return pyarrow.DictionaryArray.from_arrays([0] * times, [value])


@pytest.mark.slow
def test_a_small_parquet_file_that_stands_for_gigabytes(monkeypatch):
    monkeypatch.setattr("eval.loaders.tables.parquet._BATCH_BYTES", 2**22)
    image = np.random.default_rng(0).bytes(200_000)
    columns = {"image": repeated(image, 1000), "question": repeated("Which?", 1000)}
    parquet.write_table(pyarrow.table(columns), "q.parquet", store_schema=False)
    dataset, peak = with_peak(lambda: load("q.parquet"))
    assert len(dataset.questions) == 1000 and peak < 30e6 and len(list(Path("cache").rglob("embedded/*"))) == 1
    monkeypatch.setattr("eval.loaders.tables.parquet.MAX_TABLE_BYTES", 2**20)
    parquet.write_table(pyarrow.table({**columns, "note": repeated("x" * 9000, 1000)}), "q.parquet")
    with pytest.raises(UserError, match="the text in q.parquet"):
        load("q.parquet")


ROW = '{"image": "a.png", "question": "Q"}'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [("q.jsonl", f"{ROW}\n" * 50_000), ("q.json", f"[{','.join([ROW] * 50_000)}]"), ("q.csv", "a.png,Q\n" * 200_000)],
    ids=["jsonl", "json", "csv"],
)
def test_too_many_rows_are_refused_before_they_are_kept(name, content, monkeypatch):
    for module in ("table", "json_files", "delimited"):
        monkeypatch.setattr(f"eval.loaders.tables.{module}.MAX_ROWS", 1000)
    monkeypatch.setattr(
        "backends.text_files.chardet.detect_all", lambda *_, **__: [{"encoding": "utf-8", "confidence": 1}]
    )
    text(name, content)
    error, peak = with_peak(lambda: pytest.raises(UserError, load, name))
    assert "more than 1,000 rows" in str(error.value) and peak < 3 * len(content)


@pytest.mark.parametrize("column", ["answer", "alternatives", "options", "id", "note"])
def test_no_cell_is_of_any_length(column):
    with pytest.raises(UserError, match="row 1: .*over the limit") as error:
        one(**{column: "lung " * 300_000})
    assert len(str(error.value)) < 500


@pytest.mark.slow
def test_reading_a_csv_takes_linear_time():
    def seconds(count):
        rows = [["image", "question"], *(["a.png", f'Is the "mass" {number} large?' * 5] for number in range(count))]
        file, times = Path(delimited(rows)), []
        for _ in range(3):
            started = time.thread_time()
            assert len(read_table(file, lambda row: "image" in row, encoding="utf-8").rows) == count
            times.append(time.thread_time() - started)
        return min(times)

    assert seconds(16_000) < 24 * seconds(2000)  # Eight times as long, where a square would be 64.
