"""Command: score a run again, or make a scored run from a file of predictions."""

import re
from pathlib import Path

from backends.budget import Budget
from backends.errors import UserError
from eval.command import parser, run_command
from eval.files import write_lines
from eval.questions import Question, essences
from eval.records import Settings, fingerprint
from eval.runs.store import RunFolder
from eval.settings import compose

_HELP = """Scores a run again and logs it to MLflow, or makes a scored run from a file of predictions.

A run keeps its judge unless judge= names another. A file has the columns question, answer (the reference) and pred,
and perhaps id, image, options and alternatives. Its settings: out=FOLDER, name=LABEL, columns.pred=HEADING,
sheet=NAME, encoding=NAME, cluster=HEADING."""


def main() -> bool:
    arguments = parser("eval.score", _HELP)
    arguments.add_argument("source", metavar="RUN_OR_FILE")
    arguments.add_argument("overrides", nargs="*", metavar="key=value")
    parsed = arguments.parse_args()
    source = Path(parsed.source).expanduser()
    # A file of predictions takes a question file's settings, with their prefix or without.
    overrides = [
        re.sub(r"^\+?dataset\.(?=columns\.|(?:sheet|encoding|cluster)=)", "", word) for word in parsed.overrides
    ]
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a run folder or a file of predictions.")
    if source.name in ("answers.jsonl", "run.json") and RunFolder(source.parent).exists:
        source = source.parent
    settings = _settings_for_run(RunFolder(source), overrides) if source.is_dir() else compose("score", overrides)

    from backends.preflight import announce
    from eval.grading.judges import needs_judge, open_judge
    from eval.runs.experiment import conclude

    folder = RunFolder(source if source.is_dir() else str(settings["out"] or Path("runs") / source.stem))
    rows = [] if source.is_dir() else _read(source, settings)
    questions = map(Question.of, folder.results()) if source.is_dir() else (question for question, _ in rows)
    judge = None
    if any(map(needs_judge, questions)):
        announce(settings, ["judge"])
        judge = open_judge(settings, Budget(settings["max_calls"], settings["max_cost"]))
    with folder.locked():
        if source.is_dir():
            folder.repair()
        else:
            _store(rows, source, folder, settings)
        return conclude(folder, judge, settings)


def _settings_for_run(folder: RunFolder, overrides: list[str]) -> Settings:
    """The run's own judge, tracking and `local_only`, under whatever the command line says of them."""
    stored = folder.manifest["settings"]
    named = {word.partition("=")[0].lstrip("+~") for word in overrides}
    own_judge = "judge" not in named
    settings = compose("score", [f"judge={stored['choices']['judge']}"] * own_judge + overrides)
    if settings["out"]:
        raise UserError(
            "A run is scored in its own folder, so out= is only for a file of predictions. To keep the old scores, "
            "copy the folder first."
        )
    for group in ["judge"] * own_judge + ["tracking"]:
        changed = {name.split(".")[1] for name in named if name.startswith(f"{group}.")} | {"enabled"}
        settings[group] |= {key: value for key, value in stored[group].items() if key not in changed}
    if "local_only" not in named:
        settings["local_only"] = stored["local_only"]
    return settings


def import_predictions(file: Path, folder: RunFolder, settings: Settings) -> None:
    """Each prediction is stored whole. Scoring finds the answer in it."""
    _store(_read(file, settings), file, folder, settings)


def _read(file: Path, settings: Settings) -> list[tuple[Question, str]]:
    from eval.loaders.question_file import read_predictions

    return read_predictions(file, settings["columns"], *map(settings.get, ("sheet", "encoding", "cluster")))


def _store(rows: list[tuple[Question, str]], file: Path, folder: RunFolder, settings: Settings) -> None:
    from eval.runs.runner import blank_result

    digest = fingerprint(essences(question for question, _ in rows))
    labels = {"method": str(settings["name"] or file.stem), "dataset": None, "swapped": False}
    folder.begin(
        {"predictions": fingerprint([digest, [answer for _, answer in rows]])},
        settings=settings,
        labels={**dict.fromkeys(("prompts", "model", "llm", "split")), **labels},
        imported=True,
        inputs=[str(file.absolute())],
        revisions={},
        prompt_fingerprint=None,
        dataset_fingerprint=digest,
        prompts={},
        question_ids=[question.id for question, _ in rows],
    )
    write_lines(folder.answers.file, ({**blank_result(question), "answer": answer} for question, answer in rows))


if __name__ == "__main__":
    run_command(main)
