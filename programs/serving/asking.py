"""The requests of the tab on which one asks about a scan."""

import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field

from backends.errors import UserError
from backends.imaging.images import View, describe
from backends.imaging.studies import Viewer
from backends.limits import check_question
from eval.loaders.options import read_options
from eval.page.answers import answer_text, images_data, step_data, write_answers
from eval.page.gallery import Gallery, picture_url
from eval.page.messages import in_words
from eval.privacy import Screen
from eval.records import Question, Record
from eval.survey_steps import with_survey_folded
from programs.serving.problems import failure
from programs.serving.service import Attempt, Service
from programs.serving.sessions import SAMPLES, Scan, Session
from programs.serving.uploads import Declared, Limits, Upload

LIMITS = Limits(files=20_000, gigabytes=20)
SILENCE_SECONDS = 300
"""After these, a page is taken to be closed. A browser lets one in the background speak once a minute."""
_SIDE = 1024


class Source(BaseModel):
    sample: str | None = None
    upload: str | None = None


class Viewing(BaseModel):
    window: str | None
    series: str | None
    plane: str | None
    pinned: list[int] | None
    """None leaves the slices to the server's settings."""


class Asking(BaseModel):
    number: int
    view: str
    question: str
    history: str
    options: str
    methods: list[str] = Field(min_length=1, max_length=2)


def ask_routes(service: Service, scratch: Path) -> APIRouter:
    router, sessions = APIRouter(), dict[str, Session]()
    decoding = threading.Semaphore(2)  # It takes memory.
    threading.Thread(target=_close_silent, args=(sessions,), daemon=True).start()

    def find(key: str) -> Session:
        if key not in sessions:
            raise HTTPException(410, "The server no longer has this page's scan.")
        sessions[key].heard = time.monotonic()
        return sessions[key]

    @contextmanager
    def held(key: str, request: Request) -> Iterator[Session]:
        with (session := find(key)).lock:
            request.state.names = session.names(scratch)
            yield find(key)

    @router.post("")
    def begin() -> Record:
        sessions[key := secrets.token_hex(16)] = Session()
        return {"id": key}

    @router.post("/{key}/alive")
    def stay(key: str) -> None:
        find(key)

    @router.delete("/{key}")
    def end(key: str) -> None:
        sessions.pop(key, Session()).close()

    @router.post("/{key}/uploads")
    def declare(key: str, files: list[Declared], request: Request) -> Record:
        with held(key, request) as session:
            session.replace_scan(None)
            session.replace_upload(upload := Upload(scratch, files, LIMITS))
            return {"id": upload.id, "wanted": list(upload.missing)}

    @router.put("/{key}/uploads/{upload_id}/{number}")
    async def receive(key: str, upload_id: str, number: int, request: Request) -> None:
        await Upload.known(find(key).upload, upload_id).receive(number, request.stream())

    @router.post("/{key}/scan")
    def choose(key: str, source: Source, request: Request) -> Record:
        with held(key, request) as session:
            if source.sample in SAMPLES:
                session.replace_upload(None)
                scan = Scan({SAMPLES[source.sample][0]: source.sample})
            else:
                scan, session.upload = Scan.uploaded(Upload.known(session.upload, source.upload)), None
            session.replace_scan(scan)
            request.state.names = session.names(scratch)
            return {"series": list(scan.series().items())}

    @router.post("/{key}/view")
    def look(key: str, viewing: Viewing, request: Request) -> Record:
        with held(key, request) as session, decoding:
            return _look(session, viewing, service.config.image)

    @router.get("/{key}/slices/{view}/{number}")
    def draw(key: str, view: str, number: int, request: Request) -> Response:
        with held(key, request) as session:
            _shown_scan(session, view)
            return Response(session.slice(number), media_type="image/png")

    @router.post("/{key}/question")
    def ask(key: str, asking: Asking, request: Request) -> Record:
        with held(key, request) as session:
            question = _question(_shown_scan(session, asking.view), asking)
            if asking.number > session.question_number:
                session.stop()
                session.question_number = asking.number
                session.asked = f"{', '.join(question.images)}: {question.question}"
                session.attempts = service.start(asking.methods, question, session.view)
            return follow(key, request)

    @router.get("/{key}/question")
    def follow(key: str, request: Request) -> Record:
        with held(key, request) as session:
            attempts = [_attempt(own, request.state.names) for own in session.attempts]
            return {"asked": session.asked, "attempts": attempts}

    @router.delete("/{key}/question/{number}")
    def stop(key: str, number: int, request: Request) -> None:
        with held(key, request) as session:
            if number >= session.question_number:
                session.question_number = number
                session.stop()

    @router.get("/{key}/page")
    def save(key: str, request: Request) -> Record:
        with held(key, request) as session, tempfile.TemporaryDirectory(dir=scratch) as folder:
            ended = [(own.result, own) for own in session.attempts if own.result]
            settings = [own.prepared.config.resolved | {"image": asdict(own.view)} for _, own in ended]
            threshold = ended[0][1].prepared.threshold if ended else None
            write_answers([result for result, _ in ended], settings, file := Path(folder, "page"), threshold)
            return {"page": file.read_text(encoding="utf-8")}

    return router


def _close_silent(sessions: dict[str, Session]) -> None:
    while True:
        time.sleep(SILENCE_SECONDS / 20)
        for key, session in list(sessions.items()):
            if time.monotonic() - session.heard > SILENCE_SECONDS:
                sessions.pop(key, session).close()


def _shown_scan(session: Session, view: str) -> Scan:
    if not session.scan or view != session.view_id:
        raise UserError("The scan on show is no longer on the server. Choose it again.")
    return session.scan


def _look(session: Session, viewing: Viewing, default: View) -> Record:
    if not (scan := session.scan):
        raise UserError("There is no scan. Drop one in, or choose a sample.")
    view = replace(default, window=viewing.window, series=viewing.series or default.series, plane=viewing.plane)
    if viewing.pinned is not None:
        count = default.slices if isinstance(default.slices, int) else None
        view = replace(view, frame=None, slices=viewing.pinned or count)
    session.close_view()
    session.open_view(view, [Viewer(path, replace(view, frame=None, slices=None)) for path in scan.names])
    images, notes = [], list(scan.notes)
    for name, viewer in zip(scan.names.values(), session.viewers, strict=True):
        about = describe({key: own for key, own in viewer.details.items() if key in ("series", "window")})
        notes += [in_words(warning, scan.names) for warning in viewer.details.get("warnings") or ()]
        if view.window and not viewer.details.get("window"):
            notes.append(f"{name} takes no such window, and is shown as it is.")
        images.append(
            {"name": name, "about": about, "pictures": [picture_url(viewer.picture((viewer.count + 1) // 2))]}
        )
    unit = "frame" if session.viewers[0].details.get("film") else "slice"
    spread = f"The model sees {view.slices} evenly spaced {unit}s"
    return {
        "id": session.view_id,
        "images": images,
        "notes": notes,
        "count": max(viewer.count for viewer in session.viewers),
        "unit": unit,
        "has_window": any(viewer.details.get("window") for viewer in session.viewers) or bool(view.window),
        "has_planes": any(viewer.details.get("plane") for viewer in session.viewers),
        "pinned": [view.frame] if view.frame else [] if isinstance(view.slices, int) else list(view.slices or ()),
        "unpinned": f"{spread if view.slices else f'The model looks through all {unit}s'}, unless you pin some.",
    }


def _question(scan: Scan, asking: Asking) -> Question:
    text, history = asking.question, asking.history.strip()
    check_question(text, history)
    (path, *paths), (name, *names) = scan.names, scan.names.values()
    options = read_options(asking.options.strip())
    return Question(
        "1", name, path, text, context=history, options=options, more_images=tuple(names), more_paths=tuple(paths)
    )


def _attempt(attempt: Attempt, names: dict[str, str]) -> Record:
    result = attempt.result
    steps = [step_data(own) | {"prompt": own["prompt"]} for own in with_survey_folded(map(vars, list(attempt.steps)))]
    shown: dict[str, Any] = {"method": attempt.method, "steps": steps, "working": not result, "retry": attempt.retry}
    if result and not attempt.ending:
        if result["error"]:
            attempt.ending = {"failure": failure(result["error"], names)}
        else:
            gallery = Gallery(True, _SIDE, inline=True)
            images = images_data(result, asdict(attempt.view), gallery, Screen())
            attempt.ending = answer_text(result, attempt.prepared.threshold) | {"images": images}
    return shown | attempt.ending
