"""A colleague, with other paths and another port, repeats a run from its folder."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from backends.errors import UserError
from programs.api import open_run
from tests.commands import QUIET, answers, make_questions, mccot, metrics
from tests.fakes import Provider

MINE = """
from pathlib import Path

import dspy

Path("imported").touch()


class Hinted(dspy.Module):
    def __init__(self):
        self.look = dspy.Predict("image: dspy.Image, question, hint -> answer")

    def forward(self, image, question):
        return self.look(image=image, question=question, hint=Path("hint.txt").read_text())


def length(answer, reference):
    return len(answer)
"""


@pytest.fixture
def hand_over(served, workplace, monkeypatch):
    """Makes a run, and moves to a folder that has only it and the data. Returns what differs there."""
    theirs = Provider()

    def send(*words):
        assert mccot("run", *served, *make_questions(3), *QUIET, *words, "out=runs/first")
        Path("theirs/data").mkdir(parents=True)
        for file in (*Path().glob("*.png"), "questions.csv"):
            shutil.move(file, "theirs/data")
        shutil.move("runs/first", "theirs/received")
        for file in Path().glob("*.*"):
            file.unlink()
        sys.modules.pop("mine", None)
        monkeypatch.chdir("theirs")
        return theirs, [
            "dataset.path=data/questions.csv",
            *(f"{own}.api_base={theirs.address}" for own in ("model", "llm")),
        ]

    yield send
    sys.modules.pop("mine", None)
    theirs.shutdown()
    theirs.server_close()


def prompts(folder):
    return {id_: sorted(step["prompt"] for step in record["steps"]) for id_, record in answers(folder).items()}


def test_prompt_and_specialist_files_travel_with_the_run(hand_over):
    Path("wording.yaml").write_text("synthesize: Weigh it all.")
    Path("skin.yaml").write_text("abilities: Reads rashes.")
    theirs, differing = hand_over("prompts=file", "prompts.path=wording.yaml", "add_specialists=skin.yaml")
    manifest = json.loads(Path("received/run.json").read_text())
    assert "prompts.path=wording.yaml" in manifest["command"] and "commit" in manifest
    assert mccot("repeat", "received", *differing)
    assert prompts("runs/received-repeated") == prompts("received") and "Reads rashes" in str(prompts("received"))
    assert len(theirs.requests) == metrics("received")["calls"]
    assert "out=runs/received-repeated" in json.loads(Path("runs/received-repeated/run.json").read_text())["command"]
    assert mccot("compare", "received", "last", "out=c.json")
    assert {row["delta"] for row in json.loads(Path("c.json").read_text())} == {0}


def test_a_users_code_travels_and_runs_only_when_trusted(hand_over):
    Path("mine.py").write_text(MINE)
    Path("hint.txt").write_text("Look left.")
    theirs, differing = hand_over("method=mine.Hinted", "metrics=[mine.length]")
    assert "length" in open_run("received").frame() and mccot("report", "received") and mccot("runs", ".")
    with pytest.raises(UserError, match="run the code of mine.Hinted.*--trust"):
        mccot("repeat", "received", *differing)
    assert not Path("imported").exists() and not theirs.requests
    Path("hint.txt").write_text("Look right.")
    with pytest.raises(UserError, match="hint.txt, and yours differs"):
        mccot("repeat", "received", *differing, "--trust")
    Path("hint.txt").unlink()
    assert mccot("repeat", "received", *differing, "--trust")
    assert prompts("runs/received-repeated") == prompts("received") and "Look left." in theirs.requests[0].prompt
    assert metrics("runs/received-repeated")["length"] == metrics("received")["length"]
    assert Path("runs/received-repeated/source/mine.py").read_text() == MINE


def test_a_metric_that_was_added_later_travels_with_what_it_imports(served, monkeypatch):
    Path("lab").mkdir()
    Path("lab/scale.py").write_text("SCALE = 2")
    Path("lab/words.py").write_text("from .scale import SCALE\nclass By:\n  def size(answer, reference): return SCALE")
    monkeypatch.setattr(sys.modules["__main__"], "one", lambda answer, reference: 1, raising=False)
    assert mccot("run", *served, *make_questions(2), *QUIET, "-m", "method=direct,blind", "out=runs/sweep")
    (folder,) = Path("runs/sweep").glob("*blind*")
    assert mccot("score", folder, *QUIET, "metrics=[lab.words.By.size,__main__.one,f1]")
    assert sorted(file.name for file in folder.glob("source/lab/*")) == ["scale.py", "words.py"]
    assert json.loads((folder / "run.json").read_text())["command"].endswith(f"method=blind out={folder}")


def test_a_stored_address_elsewhere_gets_no_data_unasked(hand_over):
    _, differing = hand_over("method=direct")
    manifest = json.loads(Path("received/run.json").read_text())
    manifest["settings"]["model"]["api_base"] = "https://elsewhere.example/v1"
    Path("received/run.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="send your data and keys to https://elsewhere.example"):
        mccot("repeat", "received", differing[0], "dry_run=true")
