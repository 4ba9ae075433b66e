"""Command: write runs as one HTML page that opens offline."""

import base64
import gzip
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backends.errors import UserError
from eval.command import parser, paths_and_options, run_command
from eval.files import replacing
from eval.records import Question, Record

if TYPE_CHECKING:
    from eval.analysis.study import Group, Run

_PAGE = Path(__file__).with_name("page")
_QUESTIONS_PER_CHUNK = 20
"""Steps are stored in compressed chunks, and the page opens only the one that it shows."""
_IMAGE_SIDE = 512
_HELP = """Writes one self-contained page with scores, breakdowns and every question's steps.

  out=FILE.html  default: report.html
  images=false   leaves the images out"""


def write_report(paths: Sequence[str], out: Path, *, images: bool = True) -> None:
    from eval.analysis.differences import differences
    from eval.analysis.study import open_study
    from eval.outputs import refuse_overwriting

    refuse_overwriting(out, paths)
    groups = open_study(paths, paired=False)
    judge = groups[0].runs[0].folder.manifest["judge"]
    metric = "accuracy" if judge else "f1"
    gallery = _Gallery(images)
    index = {
        "judge": judge and judge["name"],
        "metric": metric,
        "chunk": _QUESTIONS_PER_CHUNK,
        "scores": differences(groups),
        "groups": [_describe(group, metric, gallery) for group in groups],
    }
    style, markup = (_asset(name) for name in ("style.css", "page.html"))
    script = "\n".join(_asset(name) for name in ("elements.js", "plots.js", "scores.js", "questions.js", "main.js"))
    head, tail = markup.replace("/* style */", style).replace("/* script */", script).split("<!-- data -->")
    with replacing(out) as draft, draft.open("w", encoding="utf-8") as page:
        page.write(head + _block("index", _packed(index)))
        page.writelines(_block(f"image-{number}", data) for number, data in enumerate(gallery.images))
        for number, group in enumerate(groups):
            page.writelines(
                _block(f"steps-{number}-{at}", _packed(chunk)) for at, chunk in enumerate(_step_chunks(group))
            )
        page.write(tail)


def _asset(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _block(name: str, encoded: str) -> str:
    """All data goes in as base64, so no text from a model or a user can become markup."""
    return f'<script type="text/plain" id="{name}">{encoded}</script>\n'


def _packed(value: Any) -> str:
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()


class _Gallery:
    """Each image once, as the model was shown it but smaller."""

    def __init__(self, enabled: bool) -> None:
        self.images: list[str] = []
        self._enabled = enabled
        self._numbers: dict[str, int | None] = {}

    def number(self, run: "Run", row: Record) -> int | None:
        """None if the file is gone, or is no longer the one that was shown."""
        from backends.imaging.images import View, render
        from eval.runs.runner import file_digest

        view, digest = run.folder.manifest["settings"]["image"], (row["scan"] or {}).get("file_sha256")
        key = json.dumps([row["path"], digest, view])
        if key not in self._numbers and self._enabled:
            self._numbers[key] = None
            try:
                image, _ = render(row["path"], View(**{**view, "max_side": min(view["max_side"], _IMAGE_SIDE)}))
            except (UserError, OSError):
                return None
            if digest in (None, file_digest(row["path"])):
                encoded = io.BytesIO()
                image.info.clear()
                image.save(encoded, "JPEG", quality=85)
                self._numbers[key] = len(self.images)
                self.images.append(base64.b64encode(encoded.getvalue()).decode())
        return self._numbers.get(key)


def _describe(group: "Group", metric: str, gallery: _Gallery) -> Record:
    from eval.analysis import breakdowns

    def answer(run: "Run", row: Any) -> Record:
        shown = {"picture": gallery.number(run, row), "score": row[metric], "swapped": bool(row["shown"])}
        return shown | {key: row[key] for key in ("answer", "error", "grade", "confidence")}

    return {
        "name": group.name,
        "questions": [
            {**question.columns(), "extra": question.extra} for question in map(Question.of, group.runs[0].rows)
        ],
        "breakdowns": breakdowns.by_column(group, metric),
        "runs": [
            {
                "label": run.label,
                "name": run.folder.name,
                "answers": [answer(run, row) for row in run.rows],
                "specialists": breakdowns.specialist_use(run),
                "coverage": breakdowns.coverage_curve(run, metric),
            }
            for run in group.runs
        ],
    }


def _step_chunks(group: "Group") -> Iterator[list[list[Record]]]:
    """For a few questions at a time, each run's steps."""
    offsets = [{result["id"]: offset for offset, result in run.folder.answers.entries()} for run in group.runs]
    for start in range(0, len(group.clusters), _QUESTIONS_PER_CHUNK):
        chunk = []
        for run, own in zip(group.runs, offsets, strict=True):
            rows = run.rows[start : start + _QUESTIONS_PER_CHUNK]
            results = run.folder.answers.at(own[row["id"]] for row in rows)
            chunk.append(
                [
                    {"steps": result["steps"], "scan": result["scan"], "verdict": row.get("verdict")}
                    for result, row in zip(results, rows, strict=True)
                ]
            )
        yield chunk


def main() -> bool:
    arguments = parser("eval.report", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    paths, options = paths_and_options(arguments.parse_args().words, {"out": "report.html", "images": "true"})
    out = Path(options["out"]).expanduser()
    if not paths:
        raise UserError("Name at least one run: python -m eval.report RUN")
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"out={out} must end in .html.")
    if options["images"].lower() not in ("true", "false"):
        raise UserError(f"images must be true or false, not {options['images']!r}.")
    write_report(paths, out, images=options["images"].lower() == "true")
    print(f"Wrote {out}")
    return True


if __name__ == "__main__":
    run_command(main)
