"""Writes small question files, in each format."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pyarrow
from PIL import Image
from pyarrow import parquet

from eval.loaders.datasets import load_dataset
from eval.loaders.settings import DatasetConfig


def picture(level, kind="PNG"):
    stream = io.BytesIO()
    Image.new("L", (8, 8), level).save(stream, kind)
    return stream.getvalue()


def pictures(*names):
    for level, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(picture(level))


def delimited(rows, name="q.csv", encoding="utf-8", before="", **dialect):
    with open(name, "w", encoding=encoding, newline="") as stream:
        stream.write(before)
        csv.writer(stream, **dialect).writerows(rows)
    return name


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("q.xlsx")
    return "q.xlsx"


def text(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content, encoding="utf-8")
    return name


def as_json(content, name="q.json"):
    return text(name, json.dumps(content))


def as_parquet(objects, name="q.parquet", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(objects), name, **options)
    return name


def load(file, limit=None, seed=0, **settings):
    return load_dataset(DatasetConfig(**{"name": "file", "path": file, **settings}), limit, seed)


def one(**cells):
    """The question of a file with this row."""
    (question,) = load(as_json([{"image": "a.png", "question": "Which?", **cells}])).questions
    return question
