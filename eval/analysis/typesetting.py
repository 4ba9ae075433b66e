"""Writes tables as Markdown or LaTeX, in which any text stays text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, zip_longest

_MATH = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ↓↑→≤≥",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
        "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega downarrow uparrow rightarrow leq geq".split(),
        strict=True,
    )
) | {"±": "pm", "×": "times"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "†": r"$^\dagger$",
    **{mark: f"$\\{name}$" for mark, name in _MATH.items()},
    **{mark: f"{{{mark}}}" for mark in "[]*"},
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}
_TYPESET = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝłŁčČšŠžŽ–—’‘“”·°µ"
"""What pdflatex sets without a package. Another script would stop it, and goes by its code points."""
_ROWS_ON_A_PAGE = 30


class Bold(str):
    """A cell to set in bold."""


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns hold words, and come before the numbers."""
    spans: Sequence[str] = ()
    """For each column, a heading above its own, which equal neighbours share."""
    blocks: Sequence[int] = ()
    """The sizes of the groups of rows, between which there is a rule."""
    label: str = ""
    sources: Sequence[str] = ()
    """Lines for a comment that says what the table was made from."""

    def flat_header(self) -> list[str]:
        return [" ".join(f"{span} {own}".split()) for span, own in zip_longest(self.spans, self.header, fillvalue="")]


def markdown_text(text: str) -> str:
    plain = re.sub(r"[\\`*|<>$&]|(?<!\w)_|_(?!\w)|\](?=[(\[])", r"\\\g<0>", " ".join(text.split()))
    return f"**{plain}**" if isinstance(text, Bold) else plain


def markdown(*tables: Table) -> str:
    parts = []
    for table in tables:
        lines = (map(markdown_text, row) for row in (table.flat_header(), ["---"] * len(table.header), *table.rows))
        parts += [markdown_text(table.caption) + "\n", "".join(f"| {' | '.join(line)} |\n" for line in lines)]
    if sources := _sources(tables):
        parts.append("<!-- Runs:\n" + "".join(line.replace(">", "&gt;") + "\n" for line in sources) + "-->\n")
    return "\n".join(parts)


def latex(*tables: Table) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}", *(f"% Run: {line}" for line in _sources(tables))]
    # A float cannot break across pages, so a long table becomes several.
    for table in tables:
        for start in range(0, max(len(table.rows), 1), _ROWS_ON_A_PAGE):
            lines += [
                r"\begin{table}[htbp]",
                r"\centering\setlength{\tabcolsep}{4pt}",
                *[r"\addtocounter{table}{-1}"] * bool(start),
                rf"\caption{{{'Continued.' if start else _escaped(table.caption)}}}",
                *[rf"\label{{{table.label}}}"] * (bool(table.label) and not start),
                r"\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{('l' * table.text_columns).ljust(len(table.header), 'r')}}}",
                r"\toprule",
                *_spans(table.spans),
                " & ".join(map(_heading, table.header)) + r" \\",
                *_body(table, start),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
            ]
    return "\n".join([*lines, ""])


def _sources(tables: Sequence[Table]) -> list[str]:
    return list(dict.fromkeys(" ".join(line.split()) for table in tables for line in table.sources))


def _body(table: Table, start: int) -> list[str]:
    """Within a block, the cells of text that open a row are not repeated."""
    lines, rules = [], {start, *accumulate(table.blocks)}
    for at, row in enumerate(table.rows[start : start + _ROWS_ON_A_PAGE], start):
        cells = []
        for column, cell in enumerate(row):
            repeated = table.blocks and at not in rules and row[: column + 1] == table.rows[at - 1][: column + 1]
            text = "" if repeated and column < table.text_columns - 1 else _escaped(cell)
            text = re.sub(r"-(?=\d)", "$-$", text) if column >= table.text_columns else text
            cells.append(rf"\textbf{{{text}}}" if isinstance(cell, Bold) else text)
        lines += [*[r"\midrule"] * (at in rules), " & ".join(cells) + r" \\"]
    return lines


def _spans(spans: Sequence[str]) -> list[str]:
    cells, rules, at = [], "", 0
    for text, columns in groupby(spans):
        width = len(list(columns))
        cells += [rf"\multicolumn{{{width}}}{{c}}{{{_escaped(text)}}}"] if text else [""] * width
        rules += rf"\cmidrule(lr){{{at + 1}-{at + width}}}" * bool(text)
        at += width
    return [" & ".join(cells) + r" \\", rules] if rules else []


def _heading(text: str) -> str:
    """A line break in a heading keeps its column narrow."""
    lines = [_escaped(line) for line in text.split("\n")]
    stacked = r" \\ ".join(lines)
    return lines[0] if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}"


def _escaped(text: str) -> str:
    def letter(own: str) -> str:
        return _LATEX.get(own) or (own if " " <= own <= "~" or own in _TYPESET else f"(U+{ord(own):04X})")

    return "".join(map(letter, unicodedata.normalize("NFC", " ".join(text.split()))))
