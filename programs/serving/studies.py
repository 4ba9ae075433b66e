"""A study that was set up on the page: its folder, and the thread that runs it as the commands would."""

import json
import re
import shlex
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from backends.budget import Budget
from backends.errors import StopRun, UserError
from eval.delete import delete_runs
from eval.diagnostic import diagnose
from eval.export import answer_rows
from eval.files import write_json
from eval.records import Record
from eval.report import write_report
from eval.runs import experiment
from eval.runs.finding import RUNS, runs_in
from eval.runs.plan import Plan
from eval.spreadsheets import write_xlsx
from programs.auditing.audit import audit
from programs.serving.problems import problem
from programs.serving.service import Service
from programs.serving.study_plan import Choices, StudyPlan
from programs.serving.uploads import Upload

_ONE_AT_A_TIME = threading.Lock()


class Stored(BaseModel):
    """study.json."""

    created: str = ""
    choices: Choices = Choices()
    sheet: str | None = None
    image_files: int = 0
    image_uploads: int = 0
    """Each has run folders of its own, since other pixels may come under the same names."""
    started: bool = False
    results: list[str] = []
    """The names of the files in results/, once it has finished."""
    commands: list[str] = []
    remarks: list[str] = []
    seconds_a_call: dict[str, float] = {}
    """By the names of the models that it ran on."""


class StudyBudget(Budget):
    """Counts a study's calls, spends them from the server's caps, and refuses all once the study is stopped."""

    def __init__(self, server: Budget) -> None:
        calls, cost = server.max_calls, server.max_cost
        super().__init__(calls and calls - server.calls, cost and cost - server.cost)
        self._server, self.stopped = server, False

    def reserve(self, most: float, again: bool = False) -> None:
        if self.stopped:
            raise StopRun("It was stopped.")
        self._server.reserve(most, again)
        self.calls += not again

    def settle(self, most: float, cost: float | None) -> None:
        self._server.settle(most, cost)
        self.cost += cost or 0


class Tally:
    """How far a run is. Only new lines are counted, since the page asks every second."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._file, self._total = plan, plan.folder.answers.file, len(plan.dataset.questions)
        self._done = self._total - len(plan.pending())
        self._start = self._file.stat().st_size if self._file.exists() else 0

    def row(self) -> tuple[str, int, int]:
        added = 0
        with suppress(FileNotFoundError), self._file.open("rb") as lines:
            lines.seek(self._start)
            added = sum(1 for _ in lines)
        return self._plan.labels["method"], min(self._done + added, self._total), self._total


@dataclass
class Progress:
    budget: StudyBudget
    tallies: Sequence[Tally] = ()
    doing: str = "Waiting for another study to end"
    began: float = field(default_factory=time.monotonic)


class Study:
    def __init__(self, folder: Path, service: Service) -> None:
        self.folder, self._service = folder, service
        file = folder / "study.json"
        self.stored = Stored.model_validate(json.loads(file.read_bytes())) if file.exists() else Stored()
        self.lock = threading.RLock()
        self.uploads: dict[str, Upload] = {}
        """Those that are still arriving, under `sheet` and `images`."""
        self.progress: Progress | None = None
        for broken_off in folder.glob("upload-*"):
            shutil.rmtree(broken_off)

    @property
    def state(self) -> str:
        if self.progress:
            return "running"
        return "finished" if self.stored.results else "stopped" if self.stored.started else "new"

    def save(self) -> None:
        write_json(self.folder / "study.json", self.stored.model_dump())

    def choose(self, choices: Choices) -> None:
        """Other choices make another study of it. The run folders of the former stay."""
        if self.progress:
            raise UserError("Stop the study before you change it.")
        self.stored = self.stored.model_copy(
            update={"choices": choices, "started": False, "results": [], "remarks": []}
        )
        self.save()

    def take(self, kind: str, upload: Upload) -> None:
        """Its files replace the study's sheet, or its images."""
        try:
            files, choices = upload.files(), self.stored.choices
            if kind == "sheet" and len(files) > 1:
                raise UserError("Choose one sheet.")
            self.choose(Choices(methods=choices.methods) if kind == "sheet" else choices)
            if kind == "sheet":
                self.stored.sheet = re.sub(r"[^\w.-]+", "_", files[0].name)
                files[0].rename(upload.folder / self.stored.sheet)
            else:
                self.stored.image_files = len(files)
                self.stored.image_uploads += 1
            shutil.rmtree(self.folder / kind, ignore_errors=True)
            upload.folder.rename(self.folder / kind)
            self.save()
        finally:
            self.uploads.pop(kind).delete()

    def plan(self) -> StudyPlan:
        if not (self.stored.sheet and self.stored.image_files):
            raise UserError("Give a sheet and its images first.")
        runs = RUNS / f"study-{self.folder.name}-{self.stored.image_uploads}"
        return StudyPlan(self._service, self.stored.choices, self.folder / "sheet" / self.stored.sheet, runs)

    def delete(self) -> None:
        """With its runs, their MLflow entries and their cached replies."""
        if self.progress:
            raise UserError("Stop the study before you delete it.")
        if runs := [own for own in RUNS.glob(f"study-{self.folder.name}-*") if any(runs_in(own))]:
            delete_runs(runs)
        shutil.rmtree(self.folder)

    def start(self) -> None:
        """What is answered already is not asked again."""
        if not self.progress:
            plan = self.plan()
            self.choose(self.stored.choices)
            self.stored.started, self.progress = True, Progress(StudyBudget(self._service.budget))
            self.save()
            threading.Thread(target=self._run, args=(plan, self.progress), daemon=True).start()

    def status(self) -> Record:
        status = {"id": self.folder.name, "state": self.state, **self.stored.model_dump()}
        if progress := self.progress:
            status["progress"] = {
                "doing": "Stopping after the calls under way" if progress.budget.stopped else progress.doing,
                "calls": progress.budget.calls,
                "cost": progress.budget.cost,
                "seconds": time.monotonic() - progress.began,
                "runs": [tally.row() for tally in progress.tallies],
            }
        return status

    def _run(self, study: StudyPlan, progress: Progress) -> None:
        try:
            with _ONE_AT_A_TIME:
                progress.doing, progress.began = "Answering", time.monotonic()
                plans = study.plans()
                experiment.announce_all(plans)
                progress.tallies = list(map(Tally, plans))
                for plan in plans:
                    if not experiment.run_quietly(plan, progress.budget):
                        self.stored.remarks.append(_shortfall(plan))
                if calls := progress.budget.calls:
                    self.stored.seconds_a_call[self._service.names] = (time.monotonic() - progress.began) / calls
                self._conclude(study, plans, progress)
        except Exception as error:
            if not progress.budget.stopped:
                self.stored.remarks.append(problem(error, study.names))
        finally:
            self.progress = None
            self.save()

    def _conclude(self, study: StudyPlan, plans: Sequence[Plan], progress: Progress) -> None:
        results, runs = self.folder / "results", [plan.folder.path.as_posix() for plan in plans]
        shutil.rmtree(results, ignore_errors=True)
        commands = [
            ["run", *study.words(method), f"out={run}"] for method, run in zip(study.methods, runs, strict=True)
        ]
        progress.doing = "Writing the report"
        write_report(runs, results / "report.html")
        commands.append(["report", *runs])
        for plan in plans:
            write_xlsx(results / f"answers-{plan.labels['method']}.xlsx", list(answer_rows(plan.folder)))
        if any(own.finding or (own.closed and own.references) for own in plans[0].dataset.questions):
            heading = (study.choices.subgroup or "").translate(str.maketrans("[],", "() "))  # These would make a list.
            words = [*runs, *[f"by={heading}"] * bool(heading)]
            try:
                diagnose([*words, f"out={results / 'diagnostic.html'}"])
                commands.append(["diagnostic", *words])
            except UserError as error:
                self.stored.remarks.append(f"There are no diagnostic tables. {problem(error, study.names)}")
        if configs := study.audit_configs():
            progress.doing = "Auditing"
            if not (audited := audit(configs, progress.budget)).complete:
                self.stored.remarks.append("Some of the audit's questions were not answered. Its page counts them.")
            shutil.copy(audited.folder / "audit.html", results)
            commands.append(["audit", *study.audit_words()])
        self.stored.commands = [shlex.join(["mccot", *words]) for words in commands]
        self.stored.results = sorted(file.name for file in results.iterdir())


def _shortfall(plan: Plan) -> str:
    metrics, method = plan.folder.metrics, plan.labels["method"]
    if not (metrics["n_failed"] or metrics["n_unjudged"]):
        return f"{method} is complete, but was not logged to MLflow."
    return (
        f"{method}: {metrics['n_failed']} of {metrics['n']} questions failed and count as wrong, and "
        f"{metrics['n_unjudged']} answers have no grade. The report says why. Start again to try those once more."
    )
