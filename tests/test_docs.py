"""The docs' examples run, with the test's server in place of the models."""

import re
import shlex
import shutil
import sys
from glob import glob
from pathlib import Path

import openpyxl
import pytest

from eval.grading.metrics import METRICS, Metric
from eval.loaders.demo import demo_image
from eval.settings import compose
from tests.commands import QUIET, ROOT, answers, make_questions, mccot, metrics, run


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


def run_commands(page, overrides):
    """`overrides` go to the commands that call models."""
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        if line.strip().startswith("mccot "):
            name, *words = shlex.split(line, comments=True)[1:]
            words = [path for word in words for path in (sorted(glob(word)) if "*" in word else [word])]
            if "experiment=table3" in words:  # Only the last of these commands sweeps all methods.
                words += ["dataset=slake,vqa_rad"] + ["method=mccot"] * ("max_cost=100" not in words)
            assert mccot(name, *words, *(overrides if name in ("run", "ask") else ())), line


@pytest.fixture
def python_examples(served, monkeypatch):
    """Runs examples in Python, with the test's server in place of their models."""
    shutil.copy(demo_image("CT_small.dcm"), "scan.dcm")
    monkeypatch.syspath_prepend(Path.cwd())
    for module in ("programs.api", "programs.build", "optimize.api"):
        monkeypatch.setattr(f"{module}.compose", lambda config, words: compose(config, [*words, *served, *QUIET]))
    yield lambda examples: [exec(example, {}) for example in examples]
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_the_tutorial(served, capsys):
    shutil.copy(demo_image("CT_small.dcm"), "scan.dcm")
    shutil.copy(demo_image("MR_small.dcm"), "other.dcm")
    Path("questions.csv").write_text(blocks("tutorial.md", "csv")[0])
    run_commands("tutorial.md", [*served, *QUIET])
    assert "clustered by patient" in capsys.readouterr().out and Path("report.html").exists()
    assert openpyxl.load_workbook("answers.xlsx").active.max_row == 5


@pytest.mark.slow
def test_own_data(provider, served, capsys):
    shutil.copy(demo_image("MR_small.dcm"), "prior.dcm")
    shutil.copy(demo_image("CT_small.dcm"), "scan.dcm")
    Path("questions.csv").write_text(blocks("own-data.md", "csv")[0])
    Path("dermatology.yaml").write_text(blocks("own-data.md", "yaml")[0])
    run_commands("own-data.md", [*served, *QUIET])
    assert "observe (dermatology)" in capsys.readouterr().out
    assert "Back pain" in answers("runs/mine")["1"]["steps"][-1]["prompt"] and metrics("runs/mine")["n_closed"] == 1
    assert openpyxl.load_workbook("answers.xlsx").active.max_row == 4
    pair = answers("runs/mine")["3"]
    assert (pair["reference"], pair["cluster"], len(pair["more_scans"])) == ("It does not", "P2", 1)


@pytest.mark.slow
def test_the_api_page(python_examples, capsys):
    python_examples(blocks("api.md", "python"))
    printed = capsys.readouterr().out
    assert "delta" in printed and "'synthesize'" in printed


@pytest.mark.slow
def test_a_method_of_ones_own(python_examples, provider, served):
    method, *examples = blocks("own-method.md", "python")
    Path("mine.py").write_text(method)
    make_questions(4)
    provider.reply = lambda request: "Modality: CT\nOrgans: 0" if "Organs: <" in request.prompt else None
    python_examples(examples)
    assert any("Organs: 0\nCareful: No" in request.prompt for request in provider.requests)
    assert len(glob("runs/demo-CountThenAnswer-*")) == 2
    run_commands("own-method.md", [*served, *QUIET, "limit=1"])
    assert "Careful: Yes" in provider.requests[-1].prompt


def test_the_method_and_the_metric_that_development_adds(served, monkeypatch):
    method, metric = blocks("development.md", "python")
    Path("second_look.py").write_text(method)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(METRICS, "brevity", eval(metric, {"Metric": Metric}))
    assert run(*served, *make_questions(2), "method=second_look.SecondLook")
    assert [step["stage"] for step in answers()["q0"]["steps"]] == ["look", "check"] and metrics()["brevity"] == 100


@pytest.mark.slow
def test_the_way_to_table_3(provider, data):
    Path("data").symlink_to(data)
    prices = [f"{role}.{side}_price=1" for role in ("model", "llm", "judge") for side in ("input", "output")]
    provider.reply = lambda request: "4" if request.model == "judge" else None
    run_commands(
        "reproduce.md", [*provider.plays("model", "llm", "judge"), *prices, "limit=2", "tracking.enabled=false"]
    )
    table = Path("table3.tex").read_text()
    assert len(glob("runs/table3/*")) == 26 and table.count("(published: ") == 13 and "\nmccot & " in table
    assert Path("table3.html").exists()


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


def test_the_files_that_development_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.(?:py|yaml))`", (ROOT / "docs" / "development.md").read_text())
    assert [name for name in named if not (ROOT / name).exists()] == ["conf/method/second_look.yaml"]
