"""Runs the product's commands, in this process for speed or in one of their own."""

import csv
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from programs.cli import dispatch

ROOT = Path(__file__).parent.parent
QUIET = ("judge=none", "tracking.enabled=false")


def call(module, *words):
    """A command's `main`. Returns whether it did all that it was asked, and raises what it would report."""
    with mock.patch.object(sys, "argv", [module, *map(str, words)]):
        return importlib.import_module(module).main()


def mccot(*words):
    """`mccot WORDS`, as `call` runs it."""
    with mock.patch.object(sys, "argv", ["mccot", *map(str, words)]), mock.patch.object(sys, "path", [*sys.path]):
        return dispatch()


def run(*words):
    """Into the folder `run`, with no judge and no MLflow unless `words` say otherwise."""
    named = {word.partition("=")[0] for word in words}
    return call("programs.run", *(word for word in (*QUIET, "out=run") if word.partition("=")[0] not in named), *words)


def start(module, *words, **environment):
    """The command in a process of its own, under the hook that records and blocks look-ups of other hosts."""
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests' / 'offline'}", **environment}
    command = [sys.executable, "-m", module, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)


def finish(process):
    output = process.communicate(timeout=600)[0]
    return process.returncode, output


def lines(file):
    return [json.loads(line) for line in Path(file).read_bytes().splitlines()]


def answers(folder="run"):
    return {record["id"]: record for record in lines(Path(folder) / "answers.jsonl")}


def metrics(folder="run"):
    return json.loads((Path(folder) / "metrics.json").read_text())


def write_rows(file, rows):
    with open(file, "w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def make_questions(count=6, images=3, **columns):
    """Writes questions.csv with its images, and returns the overrides that choose it."""
    for number in range(images):
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (24, 32), dtype=np.uint8)).save(f"{number}.png")
    rows = [
        {
            "id": f"q{n}",
            "image": f"{n % images}.png",
            "question": f"What is number {n}?",
            "answer": f"truth{n}",
            **columns,
        }
        for n in range(count)
    ]
    write_rows("questions.csv", rows)
    return ["dataset=file", "dataset.path=questions.csv"]
