"""Command: list the runs."""

import json
import logging
from datetime import datetime
from pathlib import Path
from typing import Any

from backends.budget import total
from backends.errors import UserError, nearest
from eval.command import parser, printable, run_command
from eval.records import flattened
from eval.runs.finding import COMPILATION, RUNS, last_change, runs_in
from eval.runs.store import RunFolder

logger = logging.getLogger(__name__)

_HELP = """Lists the runs under runs/, or under the folders that you name, with the latest last.

  mccot runs
  mccot runs method=direct,mccot dataset=slake model.temperature=0.7
  mccot runs state=stopped --json"""


def main() -> bool:
    arguments = parser("eval.listing", _HELP)
    arguments.add_argument("words", nargs="*", metavar="FOLDER or key=value")
    arguments.add_argument("--json", action="store_true", help="print a list of objects")
    parsed = arguments.parse_intermixed_args()
    folders = [Path(word).expanduser() for word in parsed.words if "=" not in word]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise UserError(f"{missing[0]} is no folder. A filter is written as key=value.")
    wanted = dict(word.partition("=")[::2] for word in parsed.words if "=" in word)
    rows, keys = [], set[str]()
    found = (run for folder in folders or [RUNS] for run in runs_in(folder, ("run.json", COMPILATION)))
    for path in sorted(found, key=last_change):
        row, settings = _describe(path)
        values = (flattened(settings), settings.get("choices", {}), row) if wanted else ()
        keys.update(*values)
        if all(any(_fits(own[key], value) for own in values if key in own) for key, value in wanted.items()):
            rows.append(row)
    if keys and (unknown := sorted(wanted.keys() - keys)):
        raise UserError(f"No run has the setting {unknown[0]}.{nearest(unknown[0], keys)}")
    print(json.dumps(rows, indent=2) if parsed.json else _table(rows) if rows else "There are no such runs.")
    return True


def _describe(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A row, and the run's settings. A folder that cannot be read is listed as such."""
    row = dict.fromkeys(
        ("method", "prompts", "model", "llm", "dataset", "n", "n_questions", "n_failed", "metric", "score", "cost")
    )
    changed = datetime.fromtimestamp(last_change(path)).astimezone().isoformat(timespec="seconds")
    row = {"path": str(path), "when": changed, "state": "unreadable", **row}
    folder = RunFolder(path)
    try:
        if not folder.exists:
            return row | _compilation(folder), {}
        manifest, ids = folder.manifest, folder.manifest["question_ids"]
        if (path / "metrics.json").is_file():
            metrics = folder.metrics
            names = (manifest.get("leading"), "accuracy", "choice_accuracy", "closed_accuracy", "f1")
            leading = names[0] or next((name for name in names if metrics.get(str(name)) is not None), None)
            row |= {name: metrics.get(name) for name in ("n", "n_failed", "cost")}
            row |= {"metric": leading, "score": metrics.get(str(leading))}
            finished = metrics["n"] == len(ids)
        else:
            row, finished = row | _so_far(folder), False
        state = "running" if folder.is_running else "finished" if finished else "stopped"
        return row | manifest["labels"] | {"n_questions": len(ids), "state": state}, manifest["settings"]
    except (UserError, OSError, KeyError, ValueError, TypeError) as error:
        logger.warning("%s cannot be read: %s", path, error)
        return row, {}


def _compilation(folder: RunFolder) -> dict[str, Any]:
    if folder.is_running or "finished" not in json.loads((folder.path / COMPILATION).read_bytes()):
        return {"method": "optimize", "state": "running" if folder.is_running else "stopped"}
    compiled = json.loads((folder.path / "prompts.json").read_bytes())
    return {"method": f"optimize {compiled['method']}", "cost": compiled["metrics"]["cost"], "state": "finished"}


def _so_far(folder: RunFolder) -> dict[str, Any]:
    """A question that was under way when the run stopped is neither answered nor failed."""
    failed, costs = [], []
    for result in folder.results():
        costs.append(total(step["cost"] for step in result["steps"]))
        if not any(step["outcome"] == "stopped" for step in result["steps"]):
            failed.append(bool(result["error"]))
    return {"n": len(failed), "n_failed": sum(failed), "cost": total(costs)}


def _fits(value: Any, typed: str) -> bool:
    """As it would be typed, where a comma divides alternatives."""
    text = (value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")).lower()
    spellings = {text, text.removesuffix(".0"), f"{text}.0"} if isinstance(value, (int, float)) else {text}
    return not spellings.isdisjoint([typed.lower(), *typed.lower().split(",")])


def _table(rows: list[dict[str, Any]]) -> str:
    """Padded by hand, since Rich takes seconds over a thousand rows."""
    lines = [("Run", "When", "Method", "Models", "Data", "Answered", "Failed", "Score", "Cost", "State")]
    for row in rows:
        cells = (
            row["path"].removeprefix(f"{RUNS}/"),
            row["when"][:16].replace("T", " "),
            row["method"],
            "+".join(filter(None, (row["model"], row["llm"]))),
            row["dataset"],
            row["n"] is not None and f"{row['n'] - row['n_failed']}/{row['n_questions']}",
            row["n"] is not None and str(row["n_failed"]),
            row["score"] is not None and f"{row['metric']} {row['score']:.1f}",
            row["cost"] is not None and f"${row['cost']:,.{4 if 0 < row['cost'] < 0.01 else 2}f}",
            row["state"],
        )
        lines.append(tuple(" ".join(printable(str(cell or "-")).split()) for cell in cells))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


if __name__ == "__main__":
    run_command(main)
