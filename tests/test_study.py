"""The study of docs/study.md, on loopback, with its table checked against a calculation of the test's own."""

import json
import random
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

from programs.benchmark.loopback import completion, filler
from tests.commands import ROOT, answers, write_rows
from tests.studies import paint

pytestmark = pytest.mark.slow

SIZES = {"chest": 6, "brain": 5, "tuning": 4}
METHODS = {"direct": "Direct", "mccot": "MC-CoT", "LookTwice": "Ours"}
CHANCES = {"small": 0.1, "large": 0.4, "llm": 0.5}


@pytest.fixture
def study(provider, workplace, monkeypatch):
    """Returns the settings that all runs share."""
    Path("mine.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs" / "study.md").read_text(), re.DOTALL)[1]
    )
    monkeypatch.syspath_prepend(workplace)
    for at, (name, size) in enumerate(SIZES.items()):
        for n in range(size):
            paint(f"{name}{n}.png", 10 * at + n)
        write_rows(
            f"{name}.csv",
            [
                {"image": f"{name}{n}.png", "question": f"What is {name} {n}?", "answer": "left lung"}
                for n in range(size)
            ],
        )
    draw = random.Random(0)

    def reply(request):
        chance = 1 if "First look" in request.prompt and request.model == "small" else CHANCES[request.model]
        answer = "left lung" if draw.random() < chance else draw.choice(["liver", "lung"])
        text = (
            filler(request.opening + request.prompt)
            if "radiology" in request.prompt.lower() and "rationale" not in request.prompt.lower()
            else answer
        )
        usage = {"prompt_tokens": 10_000, "completion_tokens": 0, "total_tokens": 10_000}
        return completion(text, "") | {"usage": usage, "model": request.model}

    provider.reply = reply
    prices = [f"{role}.{side}_price=1" for role in ("model", "llm") for side in ("input", "output")]
    yield [
        *provider.plays("model", "llm"),
        *prices,
        "dataset=file",
        "model.temperature=0.7",
        "metrics=[mine.similarity]",
    ]
    sys.modules.pop("mine", None)


def exact_scores():
    """From the stored answers alone."""
    rows = []
    for folder in Path("study").iterdir():
        labels = json.loads((folder / "run.json").read_text())["labels"]
        about = {key: labels[key] for key in ("dataset", "model", "method")} | {"repeat": labels.get("repeat", 0)}
        rows += [
            about | {"id": id_, "exact": 100.0 * (own["answer"] == "left lung"), "calls": len(own["steps"])}
            for id_, own in answers(folder).items()
        ]
    return pd.DataFrame(rows)


def test_from_a_new_method_to_its_typeset_table(study):
    pytest.fail("unfinished")
