"""What eval.compare writes for a paper."""

import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from eval.analysis.typesetting import Table, latex
from tests.commands import call
from tests.studies import questions, scored, typeset

ODD = "*[x] $a_1^2$ 50% {#&~\\} Müller þ α 肝"


@pytest.fixture
def runs():
    asked = questions()
    return [
        scored("direct", asked, 3, grades={}),
        scored("odd", asked, 1, grades={0: None}, labels={"method": ODD}),
        scored("vote", asked, 9, grades={}, labels={"cases": "archive"}),
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Glyph")
def test_figures_show_differences_and_calls_with_their_n(runs):
    for suffix in ("svg", "pdf", "png"):
        assert call("eval.compare", *runs, f"out=fig.{suffix}")
    text = " ".join(" ".join(ElementTree.parse("fig.svg").getroot().itertext()).split())
    for words in (
        "direct, baseline, n=12",
        "vote (not zero-shot), n=12",
        "$a_1^2$",
        "only its bounds",
        "Calls per question",
    ):
        assert words in text
    assert "Accuracy: difference from the baseline" in text
    assert Path("fig.pdf").read_bytes().startswith(b"%PDF") and Image.open("fig.png").width == 2700


def test_latex_has_readable_headings_and_says_what_is_not_zero_shot(runs):
    call("eval.compare", *runs, "out=t.tex")
    tables = Path("t.tex").read_text(encoding="utf-8")
    assert "Token recall" in tables and not re.search(r"paper\\?_recall|\bf1\b", tables)
    assert all("vote (not zero-shot)" in table for table in tables.split(r"\end{table}")[:2])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(runs):
    call("eval.compare", *runs, "out=t.tex", "published=true")
    letters = "".join(map(chr, range(1, 0x400)))
    long = latex(Table(letters[:200], ["A", "B"], [[letters[at : at + 6], "-1.0"] for at in range(0, len(letters), 6)]))
    assert "Output written" in typeset(r"\input{t}" + long)
