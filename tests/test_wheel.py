"""A built wheel works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.commands import QUIET, ROOT, metrics

PACKAGES = ("backends", "conf", "eval", "optimize", "programs", "signatures")


def python(*words, **options):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_wheel_is_whole_and_its_command_runs_beside_a_users_own_files(provider, served, workplace):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__"))
    sources = {file.relative_to("source").as_posix() for file in Path("source").rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    python("-m", "build", "--wheel", "--no-isolation", "source")
    (wheel,) = Path("source/dist").glob("*.whl")
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target=installed", wheel)

    for name in PACKAGES:
        Path(f"{name}.py").write_text("raise SystemExit('This is a file of the user')")
    Path("mine.py").write_text("import conf\n\ndef where(image, question):\n    return conf.__file__\n")
    environment = {**os.environ, "PYTHONPATH": str(workplace / "installed")}
    python("installed/bin/mccot", "run", "method=mine.where", *served, *QUIET, "out=run", env=environment)
    assert metrics()["n"] == 8 and str(workplace / "installed" / "conf") in Path("run/answers.jsonl").read_text()
