"""Nothing is lost or passed off as whole: exports of unfinished runs and long texts, and rescoring on a full disk."""

import errno
from pathlib import Path

import pandas as pd
import pytest

from backends.errors import StopRun
from eval.files import write_lines
from eval.runs.scoring import score_run
from eval.runs.store import RunFolder
from tests.commands import call
from tests.studies import questions, scored


@pytest.mark.parametrize(("out", "read"), [("e.csv", pd.read_csv), ("e.xlsx", pd.read_excel)])
def test_an_unfinished_run_says_what_is_missing_in_the_file_too(out, read, caplog):
    folder = RunFolder(scored("a", questions(16)))
    write_lines(folder.answers.file, list(folder.results())[:4])
    folder.forget_scores()
    assert not call("eval.export", "a", f"out={out}")
    table = read(out)
    assert list(table["id"]) == [f"q{n}" for n in range(16)] and table["error"].str.contains("MISSING").sum() == 12
    assert "12 of the run's 16 questions" in caplog.text


@pytest.mark.parametrize("letter", ["x", "😀"])
def test_a_text_too_long_for_a_cell_is_marked_and_whole_in_a_csv(letter, caplog):
    scored("a", questions(2), results={0: {"rationale": letter * 33_000}})
    assert not call("eval.export", "a", "out=e.xlsx") and "1 texts are too long" in caplog.text
    cell = pd.read_excel("e.xlsx")["rationale"][0]
    assert "[CUT: the text has 33,000" in cell and len(cell.encode("utf-16-le")) <= 2 * 32_767
    assert call("eval.export", "a", "out=e.csv") and pd.read_csv("e.csv")["rationale"][0] == letter * 33_000


@pytest.mark.parametrize("name", ["scores.jsonl", "metrics.json", "run.json"])
def test_the_old_scores_stay_when_the_disk_fills(name, monkeypatch):
    folder, opener = RunFolder(scored("a", questions(), 3, grades={})), Path.open
    before = {file: file.read_bytes() for file in folder.path.iterdir()}

    def full(path, mode="r", *more, **options):
        if "w" in mode and path.name.endswith(name):
            raise OSError(errno.ENOSPC, "No space left on device")
        return opener(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", full)
    with pytest.raises(StopRun, match="No space"):
        score_run(folder, None)
    assert {file: file.read_bytes() for file in folder.path.iterdir()} == before
