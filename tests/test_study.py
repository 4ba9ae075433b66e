"""The study of docs/study.md, on loopback, with its table checked against a calculation of the test's own."""

import json
import random
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from programs.api import open_run
from programs.benchmark.loopback import completion, filler
from tests.commands import QUIET, ROOT, answers, call, mccot, run, write_rows
from tests.fakes import Provider
from tests.studies import paint, typeset

pytestmark = pytest.mark.slow

SIZES = {"chest": 10, "brain": 9, "tuning": 4}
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
    asked = Counter()

    def reply(request):
        asked[request.model, request.question] += 1
        draw = random.Random(f"{request.model} {request.question} {asked[request.model, request.question]}")
        chance = 1 if "First look" in request.prompt and request.model == "small" else CHANCES[request.model]
        answer = "left lung" if draw.random() < chance else draw.choice(["liver", "lung"])
        text = re.sub(r"(?m)^(Anatomy|Pathology): .*", r"\1: not needed", filler(request.opening + request.prompt))
        text = re.sub(r"(?m)^Answer: .*", f"Answer: {answer}", text) if ": " in text else answer
        usage = {"prompt_tokens": 9_000, "completion_tokens": 1_000, "total_tokens": 10_000}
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


def difference(scores, baseline):
    """Arrays of repeats by questions. The paired p-value, with what whole repeats differ as further variance."""
    paired = scores.mean(axis=0) - baseline.mean(axis=0)
    variance, freedom = stats.sem(paired) ** 2, len(paired) - 1
    for side in (scores, baseline):
        shifts = side - side.mean(axis=0)
        added = max(0, (shifts.mean(axis=1) ** 2 - stats.sem(shifts, axis=1) ** 2).sum() / 6)
        freedom = min(freedom, (variance + added) ** 2 / (variance**2 / freedom + added**2 / 2))
        variance += added
    p = 2 * stats.t.sf(abs(paired.mean()) / np.sqrt(variance), freedom)
    if len(paired) - max(Counter(paired.round(6)).values()) < 5:  # The Clopper-Pearson bound, for nearly equal values.
        p = max(p, 2 * (100 / (100 + abs(paired.mean()))) ** len(paired))
    return min(p, 1)


def test_from_a_new_method_to_its_typeset_table_and_its_hand_over(study, monkeypatch):
    models = "model.name=hosted_vllm/small,hosted_vllm/large"
    sweep = ["--multirun", "dataset.path=chest.csv,brain.csv", "out=study"]
    assert run(*study, *sweep, "method=direct,mccot,mine.LookTwice", models, "repeat=0,1,2")
    folders = sorted(Path("study").iterdir())
    choices = [
        "baseline=direct",
        "columns=exact,similarity,cost",
        *(f"names.{key}={name}" for key, name in METHODS.items()),
    ]
    for out in ("main.md", "main.csv", "main.svg"):
        assert call("eval.compare", *folders, *choices, f"out={out}")

    stored, rows = (
        exact_scores(),
        pd.read_csv("main.csv").query("metric == 'exact'").set_index(["dataset", "model", "method"]),
    )
    lines = [
        line.strip("| ").split(" | ")
        for line in Path("main.md").read_text(encoding="utf-8").split("\n\n")[1].splitlines()
    ]
    table = pd.DataFrame(lines[2:], columns=lines[0]).set_index(["Model", "Method"])
    by_repeat = stored.groupby(["dataset", "model", "method", "repeat"])["exact"].mean()
    by_repeat = pd.concat([by_repeat, pd.concat({"mean": by_repeat.groupby(level=[1, 2, 3]).mean()})])
    summary = by_repeat.groupby(level=[0, 1, 2]).agg(["mean", "std"])
    assert len(folders) == 36 and len(table) == 6 and len(rows) == 18
    for (dataset, model, method), (mean, spread) in summary.iterrows():
        row, cell = (
            rows.loc[dataset, model, METHODS[method]],
            table.loc[(model, METHODS[method]), f"{dataset.replace('mean', 'Mean')} exact"],
        )
        assert cell.strip("*†") == f"{mean:.2f} ± {spread:.2f}" and ("†" in cell) == (row["p"] < 0.05)
        assert cell.startswith("**") == np.isclose(mean, summary.loc[dataset, model]["mean"].max())
        if method != "direct":
            assert row["delta"] == pytest.approx(mean - summary.loc[(dataset, model, "direct"), "mean"])
    for (model, method), calls in stored.groupby(["model", "method"])["calls"].sum().items():
        assert table.loc[(model, METHODS[method]), "Cost"] == rf"\${calls / 300:.2f}"
    for dataset, own in stored.groupby("dataset"):
        grid = {
            key: part.pivot(index="repeat", columns="id", values="exact").to_numpy()
            for key, part in own.groupby(["model", "method"])
        }
        p = {key: difference(scores, grid[key[0], "direct"]) for key, scores in grid.items() if key[1] != "direct"}
        found = [rows.loc[(dataset, model, METHODS[method]), "p"] for model, method in p]
        assert found == pytest.approx(multipletests(list(p.values()), method="holm")[1])
    assert list(table.index[::3].get_level_values("Method")) == ["Direct"] * 2
    assert all(len(own.split(" | ")) == (6 if key[0] == "mean" else 3) for key, own in rows["runs"].items())
    figure = Path("main.svg").read_text(encoding="utf-8")
    assert "Ours (small)" in figure and all(str(folder) in figure for folder in folders)
    assert set(open_run(next(own for own in folders if "LookTwice" in own.name)).frame()["changed"]) <= {True, False}

    for seed in (0, 1):
        own = [*study, "method=mine.LookTwice", "model.name=hosted_vllm/large"]
        tuning = ["dataset.path=tuning.csv", "optimizer=bootstrap", "optimizer.metric=mine.similarity", f"seed={seed}"]
        assert call("optimize.run", *own, *tuning, *QUIET, f"out=tuned{seed}")
        assert run(*own, *sweep, "prompts=file", f"prompts.path=tuned{seed}")
    folders += sorted(set(Path("study").iterdir()) - set(folders))
    assert call("eval.compare", *folders, *choices, "label=tab:main", "out=main.tex")
    latex = Path("main.tex").read_text(encoding="utf-8")
    assert re.search(r"& Ours \(tuned.*?\)( & [^&]*\\pm[^&]*){6} & ", latex) and "tuning seeds and repeats" in latex
    assert all(str(folder) in latex for folder in folders)
    if shutil.which("pdflatex"):
        log = typeset(r"See \ref{tab:main} and \ref{tab:main-differences}. \input{main}", times=2)
        assert "undefined" not in log and "Overfull" not in log

    sent, theirs = next(Path("study").glob("chest-LookTwice-paper-large-*")), Provider()
    shutil.copytree(sent, "colleague/received")
    Path("colleague/data").mkdir()
    for file in Path().glob("chest*"):
        shutil.move(file, "colleague/data")
    Path("mine.py").unlink()
    del sys.modules["mine"]
    monkeypatch.chdir("colleague")
    try:
        moved = "dataset.path=data/chest.csv", f"model.api_base={theirs.address}"
        assert mccot("repeat", "received", *moved, "--trust") and len(theirs.requests) == 20
    finally:
        theirs.shutdown()
        theirs.server_close()
    assert mccot("compare", "received", "last", "out=again.json")
    again = {row["metric"]: row for row in json.loads(Path("again.json").read_text())}
    assert again["exact"]["delta"] == -open_run("received").metrics["exact"] and again["similarity"]["n_paired"] == 10
