"""Writes a table as Markdown or LaTeX, in which any text stays text."""

import re
import unicodedata
from dataclasses import dataclass

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    **{mark: f"{{{mark}}}" for mark in "[]*"},
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}
_TYPESET = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝłŁčČšŠžŽ–—’‘“”·°±×µ"
"""What pdflatex sets without a package. Another script would stop it, and goes by its code points."""
_ROWS_ON_A_PAGE = 36


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns hold words, and come before the numbers."""


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*|<>$&]|(?<!\w)_|_(?!\w)|\](?=[(\[])", r"\\\g<0>", " ".join(text.split()))

    lines = [list(map(escaped, row)) for row in (table.header, ["---"] * len(table.header), *table.rows)]
    return escaped(table.caption) + "\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(table: Table) -> str:
    """A float cannot break across pages, so a long table becomes several."""

    def line(cells: list[str]) -> str:
        numbers = [re.sub(r"-(?=\d)", "$-$", _escaped(cell)) for cell in cells[table.text_columns :]]
        return " & ".join([*map(_escaped, cells[: table.text_columns]), *numbers]) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for start in range(0, max(len(table.rows), 1), _ROWS_ON_A_PAGE):
        lines += [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{'Continued.' if start else _escaped(table.caption)}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{('l' * table.text_columns).ljust(len(table.header), 'r')}}}",
            r"\toprule",
            " & ".join(map(_heading, table.header)) + r" \\",
            r"\midrule",
            *map(line, table.rows[start : start + _ROWS_ON_A_PAGE]),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join([*lines, ""])


def _heading(text: str) -> str:
    """A line break in a heading keeps its column narrow."""
    lines = [_escaped(line) for line in text.split("\n")]
    stacked = r" \\ ".join(lines)
    return lines[0] if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}"


def _escaped(text: str) -> str:
    def letter(own: str) -> str:
        return _LATEX.get(own) or (own if " " <= own <= "~" or own in _TYPESET else f"(U+{ord(own):04X})")

    return "".join(map(letter, unicodedata.normalize("NFC", " ".join(text.split()))))
