"""The docs' examples run, with the test's server in place of the models."""

import re
import shlex
import shutil
import sys
from glob import glob
from pathlib import Path

import openpyxl
import pytest

from eval.loaders.demo import demo_image
from eval.settings import compose
from tests.commands import QUIET, ROOT, answers, call, make_questions, metrics


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


def run_commands(page, overrides):
    for line in "".join(blocks(page, "bash")).splitlines():
        if line.strip().startswith("python -m"):
            module, *words = shlex.split(line)[2:]
            words = [path for word in words for path in (sorted(glob(word)) if "*" in word else [word])]
            if "dry_run=true" in words or "limit=5" in words:  # The whole sweep follows, and composing it is slow.
                words.append("method=mccot")
            assert call(module, *words, *(overrides if module.startswith("programs.") else ())), line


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


def test_the_api_page(provider, served, monkeypatch, capsys):
    method, *examples = blocks("api.md", "python")
    Path("mine.py").write_text(method)
    shutil.copy(demo_image("CT_small.dcm"), "scan.dcm")
    make_questions(4)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    provider.reply = lambda request: "Modality: CT\nOrgans: 0" if "Organs: <" in request.prompt else None
    for module in ("programs.api", "programs.build", "optimize.api"):
        monkeypatch.setattr(f"{module}.compose", lambda config, words: compose(config, [*words, *served, *QUIET]))
    for example in examples:
        exec(example, {})
    assert any("Organs: 0\nCareful: No" in request.prompt for request in provider.requests)
    assert "delta" in capsys.readouterr().out and len(glob("runs/demo-CountThenAnswer-*")) == 2
    run_commands("api.md", [*served, *QUIET, "limit=1"])
    assert "Careful: Yes" in provider.requests[-1].prompt
    del sys.modules["mine"]


def test_the_way_to_table_3(provider, data):
    Path("data").symlink_to(data)
    prices = [f"{role}.{side}_price=1" for role in ("model", "llm", "judge") for side in ("input", "output")]
    provider.reply = lambda request: "4" if request.model == "judge" else None
    run_commands(
        "reproduce.md", [*provider.plays("model", "llm", "judge"), *prices, "limit=2", "tracking.enabled=false"]
    )
    table = Path("table3.tex").read_text()
    assert len(glob("runs/table3/*")) == 39 and table.count("(published: ") == 13 and "\nmccot & " in table
    assert Path("table3.html").exists()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        assert not anchor or re.search(
            rf"^#+ {anchor.replace('-', '.')}$", file.read_text(), re.MULTILINE | re.IGNORECASE
        ), anchor
