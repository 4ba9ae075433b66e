"""The requests of the tab on which one runs a study."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse

from eval.records import Record
from programs.serving.service import Service
from programs.serving.studies import Study
from programs.serving.study_plan import Choices
from programs.serving.uploads import Declared, Limits, Upload

Kind = Literal["sheet", "images"]

LIMITS = {"sheet": Limits(files=1, gigabytes=2), "images": Limits(files=200_000, gigabytes=200)}
_OFFLINE_PAGE = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def study_routes(service: Service, home: Path) -> APIRouter:
    """Each study has a folder in `home`, and so outlasts the window and the server."""
    router = APIRouter()
    studies = {file.parent.name: Study(file.parent, service) for file in home.glob("*/study.json")}

    def find(key: str) -> Study:
        if key not in studies:
            raise HTTPException(404, "This study was deleted.")
        return studies[key]

    @contextmanager
    def held(key: str, request: Request) -> Iterator[Study]:
        with (study := find(key)).lock:
            places = [study.folder, study.folder / "sheet"]
            request.state.names = {str(own): "the study" for place in places for own in (place, place.absolute())}
            yield find(key)

    @router.get("")
    def listing() -> list[Record]:
        rows = [
            {"id": key, "state": own.state, "created": own.stored.created, "sheet": own.stored.sheet}
            for key, own in list(studies.items())
        ]
        return sorted(rows, key=lambda row: str(row["created"]), reverse=True)

    @router.post("")
    def create() -> Record:
        home.mkdir(0o700, exist_ok=True)
        (folder := home / secrets.token_hex(4)).mkdir(0o700)
        studies[folder.name] = study = Study(folder, service)
        study.stored.created = time.strftime("%Y-%m-%d %H:%M:%S")
        study.choose(Choices(methods=list(dict.fromkeys(["direct", service.method]))))
        return study.status()

    @router.get("/{key}")
    def status(key: str) -> Record:
        return find(key).status()

    @router.delete("/{key}")
    def delete(key: str, request: Request) -> None:
        with held(key, request) as study:
            study.delete()
            del studies[key]

    @router.post("/{key}/{kind}/uploads")
    def declare(key: str, kind: Kind, files: list[Declared], request: Request) -> Record:
        with held(key, request) as study:
            if kind in study.uploads:
                study.uploads.pop(kind).delete()
            study.uploads[kind] = upload = Upload(study.folder, files, LIMITS[kind])
            return {"id": upload.id, "wanted": list(upload.missing)}

    @router.put("/{key}/{kind}/uploads/{upload_id}/{number}")
    async def receive(key: str, kind: Kind, upload_id: str, number: int, request: Request) -> None:
        await Upload.known(find(key).uploads.get(kind), upload_id).receive(number, request.stream())

    @router.post("/{key}/{kind}/uploads/{upload_id}")
    def take(key: str, kind: Kind, upload_id: str, request: Request) -> Record:
        with held(key, request) as study:
            study.take(kind, Upload.known(study.uploads.get(kind), upload_id))
            return study.status()

    @router.post("/{key}/choices")
    def choose(key: str, choices: Choices, request: Request) -> Record:
        with held(key, request) as study:
            study.choose(choices)
            return study.status()

    @router.get("/{key}/understanding")
    def understand(key: str, request: Request) -> Record:
        timed = sorted((own.stored for own in list(studies.values())), key=lambda own: own.created, reverse=True)
        pace = next(filter(None, (own.seconds_a_call.get(service.names) for own in timed)), None)
        with held(key, request) as study:
            return study.plan().understanding(pace)

    @router.post("/{key}/start")
    def start(key: str, request: Request) -> Record:
        with held(key, request) as study:
            study.start()
            return study.status()

    @router.post("/{key}/stop")
    def stop(key: str) -> Record:
        if progress := find(key).progress:
            progress.budget.stopped = True
        return find(key).status()

    @router.get("/{key}/results/{name}")
    def result(key: str, name: str) -> FileResponse:
        if name not in (study := find(key)).stored.results:
            raise HTTPException(404, "This study has no such result.")
        policy = {"Content-Security-Policy": f"{_OFFLINE_PAGE}; frame-ancestors 'self'"}
        return FileResponse(study.folder / "results" / name, headers=policy)

    return router
