"""Lays a comparison out as tables: methods by models by datasets, and the tests behind them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from eval.analysis.layout import USAGE, Layout
from eval.analysis.rows import Comparison
from eval.analysis.scored import MEAN, Group
from eval.analysis.stats import ALPHA
from eval.analysis.typesetting import Bold, Table
from eval.command import printable
from eval.grading.answer import SHORTFALLS
from eval.records import Record
from eval.runs.prompt_sources import MEANINGS
from eval.runs.summary import dollars, number, print_table

Row = Mapping[str, Any]
"""A `Comparison`, or a published figure."""

_USAGE_HEADINGS = dict(
    zip(USAGE, ("Questions", "Calls per\nquestion", "Tokens per\nquestion", "Cost", "Failed"), strict=True)
)


def score_table(groups: Sequence[Group], own: Sequence[Comparison], papers: Sequence[Record], layout: Layout) -> Table:
    rows: list[Row] = [*own, *papers]
    chosen = {group.name: layout.shown(group) for group in groups}
    common = [name for name in chosen[groups[0].name] if all(name in names for names in chosen.values())]
    datasets = sorted(dict.fromkeys(row["dataset"] for row in rows), key=MEAN.__eq__)
    columns = [(dataset, name) for dataset in datasets for name in chosen.get(dataset, common)]
    usage = [name for name in layout.columns or USAGE if name in USAGE]
    blocks = [
        _block(groups, [row for row in own if row["model"] == model], columns, usage)
        for model in dict.fromkeys(row["model"] for row in own)
    ]
    several = len({row["model"] for row in own} - {""}) > 1
    if not several:
        blocks = [_block(groups, own, columns, usage)]
    blocks += filter(None, [_floors(groups, own, columns, usage), _block((), papers, columns, usage)])
    body = [line[not several :] for block in blocks for line in block]
    return Table(
        _score_caption(groups, own, body, bool(papers), layout),
        [
            *["Model"] * several,
            "Method",
            *(layout.heading(groups, name) for _, name in columns),
            *map(_USAGE_HEADINGS.__getitem__, usage),
        ],
        body,
        1 + several,
        spans=["", *[""] * several, *(layout.title(dataset) for dataset, _ in columns), *[""] * len(usage)],
        blocks=[len(block) for block in blocks],
        label=layout.label,
        sources=sources(groups),
    )


def _block(
    groups: Sequence[Group], rows: Sequence[Row], columns: Sequence[tuple[str, str]], usage: Sequence[str]
) -> list[list[str]]:
    """The lines of one model. In each column of a metric of `groups`, the best is bold."""
    cells = {(row["label"], row["dataset"], row["metric"]): row for row in rows}
    labelled = {row["label"]: row for row in rows}
    lines = {label: [row.get("model", ""), row.get("method", label)] for label, row in labelled.items()}
    higher = {name: metric.higher_is_better for group in groups for name, metric in group.metrics.items()}
    for dataset, name in columns:
        found = {label: cells.get((label, dataset, name)) for label in lines}
        digits = _digits([row for row in rows if row["metric"] == name], groups, 2)
        scores = {
            label: round(row["score"], digits) for label, row in found.items() if row and row["score"] is not None
        }
        # A score that is withheld could be the best.
        ranked = name in higher and len(scores) > 1 and all(label in scores for label, row in found.items() if row)
        best = (max if higher[name] else min)(scores.values()) if ranked else None
        for label, row in found.items():
            text = _cell(row, digits) if row else "-"
            lines[label].append(Bold(text) if ranked and scores.get(label) == best else text)
    # A method that lacks a dataset has no mean, and gets no figures that would pass for those of all.
    whole = {row["label"]: row for row in rows if groups and (len(groups) == 1 or row["dataset"] == MEAN)}
    return [line + _usage(whole.get(label), usage) for label, line in lines.items()]


def _floors(
    groups: Sequence[Group], rows: Sequence[Row], columns: Sequence[tuple[str, str]], usage: Sequence[str]
) -> list[list[str]]:
    lines = []
    for name, floor in {
        name: own.floor for group in groups for name, own in group.metrics.items() if own.floor
    }.items():
        values = {(row["dataset"], name): row[floor.name] for row in rows}
        if any(map(values.get, columns)):
            lines.append(["", floor.label, *(number(values.get(column)) for column in columns), *["-"] * len(usage)])
    return lines


def _score_caption(
    groups: Sequence[Group], rows: Sequence[Comparison], body: list[list[str]], published: bool, layout: Layout
) -> str:
    runs = [run for group in groups for run in group.runs]
    sizes = ", ".join(f"{layout.title(group.name)} {len(group.questions)}" for group in groups)
    unscaled = {
        layout.heading(groups, name) for group in groups for name in layout.shown(group) if group.metrics[name].source
    }
    models = {run.model for run in runs} - {""}
    alike = {
        "Model": models,
        "LLM": {run.labels["llm"] for run in runs} - {None},
        "Prompts": {run.labels["prompts"] for run in runs} - {None},
        "Judge": {run.judge for run in runs if run.judge} or {"none"},
    }
    cells = [cell for line in body for cell in line[1 + (len(models) > 1) :]]
    sentences = {
        layout.caption: True,
        "Scores are from 0 to 100" + f", apart from {', '.join(sorted(unscaled))}" * bool(unscaled) + ".": True,
        f"Questions: {sizes}.": True,
        **{f"{title}: {name}.": len(names) == 1 for title, names in alike.items() for name in names},
        f"Scoring rules: version {max(run.rules for run in runs)}.": True,
        "The best" + " of each model" * (len(models) > 1) + " is bold.": layout.label
        and any(isinstance(cell, Bold) for cell in cells),
        f"± is the standard deviation over {_replicates(groups)}.": any("±" in cell for cell in cells),
        "Sizes are questions × runs.": any("×" in cell for cell in cells),
        "Cost is that of answering all the questions once, without a cache.": any("$" in cell for cell in cells),
        f"† differs from {_baseline(groups, rows)} at p < {ALPHA} (paired, Holm-corrected).": any(
            "†" in cell for cell in cells
        ),
        "A score that rests on fewer questions gives their number as n.": any("(n=" in cell for cell in cells),
        "Published rows are from Wei et al. 2024, on the paper's full lists. Accuracies from different judges are not "
        "comparable.": published,
    }
    return " ".join([*(text for text, holds in sentences.items() if text and holds), *caveats(groups, layout)])


def difference_table(groups: Sequence[Group], rows: Sequence[Comparison], layout: Layout) -> Table:
    tested = dict.fromkeys(name for group in groups for name in layout.tested(group))
    own = [row for name in tested for row in rows if row["metric"] == name]
    digits = {name: _digits([row for row in own if row["metric"] == name], groups, 1) for name in tested}
    columns = {
        "Dataset": [layout.title(row["dataset"]) for row in own],
        "Metric": [layout.heading(groups, row["metric"]) for row in own],
        "Method": [row["label"] for row in own],
        "n": [_size(row["n_scored"], row["repeats"]) for row in own],
        "Score": [_with_interval(row, "score", "score_", digits[row["metric"]]) for row in own],
    }
    size = "n questions" + " × runs" * any(row["repeats"] > 1 for row in own)
    caption = f"Scores on {size}, with 95% intervals clustered by {clustering(groups)}."
    if any(row["baseline"] for row in own):
        columns["Difference"] = [
            _with_interval(row, "delta", "", digits[row["metric"]]) if row["baseline"] else "baseline" for row in own
        ]
        columns["p"] = ["-" if row["p"] is None else "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}" for row in own]
        caption += (
            f" Differences are paired, and from {_baseline(groups, rows)}. P-values are Holm-corrected within each "
            "dataset and metric."
        )
    columns["Words per\nanswer"] = [f"{row['answer_words']:.1f}" for row in own]
    counts = {name.title(): [str(row.get(f"n_{name}")) for row in own] for name in SHORTFALLS}
    if counts := {name: cells for name, cells in counts.items() if set(cells) != {"0"}}:
        columns |= counts
        caption += " Counts of answers cover all questions and runs."
    return Table(
        " ".join([caption, *caveats(groups, layout)]),
        list(columns),
        [list(line) for line in zip(*columns.values(), strict=True)],
        3,
        blocks=[len(list(block)) for _, block in groupby(own, key=lambda row: (row["dataset"], row["metric"]))],
        label=layout.label and f"{layout.label}-differences",
        sources=sources(groups),
    )


def print_tables(scores: Table, differences: Table) -> None:
    """The differences go a dataset and metric at a time, to fit a terminal."""
    print(printable(scores.caption))
    print_table(scores.flat_header(), scores.rows)
    print(printable(differences.caption))
    for (dataset, metric), rows in groupby(differences.rows, key=lambda row: row[:2]):
        print_table([f"{dataset}: {metric}", *differences.flat_header()[3:]], [row[2:] for row in rows])


def clustering(groups: Sequence[Group]) -> str:
    return " or ".join(dict.fromkeys(group.clustered_by for group in groups))


def caveats(groups: Sequence[Group], layout: Layout) -> list[str]:
    """What the reader of any table or figure must know."""
    runs = [run for group in groups for run in group.every_run]
    found = [f"A method marked {mark} {MEANINGS[mark]}." for mark in MEANINGS if any(mark in run.marks for run in runs)]
    if any(run.further for run in runs):
        found.append(f"Scores are means over {_replicates(groups)}.")
    if any(row["outcome"] == "unjudged" for run in runs for row in run.rows):
        found.append("Where unjudged answers could move a figure by more than a point, its bounds stand in its place.")
    return found + [f"{layout.title(group.name)}: {note}" for group in groups for note in group.notes]


def sources(groups: Sequence[Group]) -> list[str]:
    """A line for each run, by which a table or a figure is traced to its folders."""
    return [
        f"{group.name}, {run.label}: {own.given} (id {own.folder.manifest['id']})"
        for group in groups
        for run in group.runs
        for own in run.repeats
    ]


def _baseline(groups: Sequence[Group], rows: Sequence[Comparison]) -> str:
    baselines = [row for row in rows if row["baseline"] is None]
    if any(group.baselines for group in groups) and len({row["model"] for row in baselines}) > 1:
        return f"{' or '.join(dict.fromkeys(row['method'] for row in baselines))} with the same model"
    return " or ".join(dict.fromkeys(row["label"] for row in baselines))


def _replicates(groups: Sequence[Group]) -> str:
    runs = [run for group in groups for run in group.runs]
    kinds = (
        kind
        for at, kind in enumerate(("tuning seeds", "repeats"))
        if any(len({own.replicate[at] for own in run.repeats}) > 1 for run in runs)
    )
    return " and ".join(kinds)


def _digits(rows: Sequence[Row], groups: Sequence[Group], usual: int) -> int:
    """A user's metric may run from 0 to 1."""
    own = {name for group in groups for name, metric in group.metrics.items() if metric.source}
    return 3 if all(row["metric"] in own and abs(row["score"]) <= 1 for row in rows) else usual


def _figure(row: Row, name: str, digits: int) -> str:
    form = f"{'+' * (name == 'delta')}.{digits}f"
    if row[name] is None:
        return "-" if row[f"{name}_min"] is None else f"{row[f'{name}_min']:{form}} to {row[f'{name}_max']:{form}}"
    return format(row[name], form)


def _with_interval(row: Row, name: str, prefix: str, digits: int) -> str:
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    return _figure(row, name, digits) + ("" if low is None else f" [{low:.{digits}f}, {high:.{digits}f}]")


def _cell(row: Row, digits: int) -> str:
    text = _figure(row, "score", digits)
    if row.get("published") or row["score"] is None:
        return text
    text += "" if row["score_sd"] is None else f" ± {row['score_sd']:.{digits}f}"
    return (
        text
        + "†" * (row["p"] is not None and row["p"] < ALPHA)
        + f" (n={row['n_scored']})" * (row["n_scored"] < row["n"])
    )


def _size(questions: int, repeats: int) -> str:
    return f"{questions} × {repeats}" if repeats > 1 else str(questions)


def _usage(row: Row | None, names: Sequence[str]) -> list[str]:
    cells = {}
    if row:
        cells = {"questions": _size(row["n"], row["repeats"]), "failed": str(row["n_failed"])}
        if row["calls"] is not None:
            tokens = (row["input_tokens"] + row["output_tokens"]) / row["n"]
            cells |= {
                "calls": f"{row['calls_per_question']:.1f}",
                "tokens": f"{tokens:,.0f}",
                "cost": dollars(row["cost"]),
            }
    return [cells.get(name, "-") for name in names]
