"""The page's controls, and what each does."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import gradio as gr

from backends.errors import UserError
from backends.imaging.images import Scan, View
from backends.imaging.view import DEFAULT_SLICES, PLANES
from backends.imaging.windows import NAMED_WINDOWS, parse_window
from backends.limits import check_question
from backends.redaction import describe_error
from eval.records import Question
from programs.query import lettered
from programs.serving import markup
from programs.serving.service import Service
from programs.serving.sessions import SAMPLES, Answered, Session

logger = logging.getLogger(__name__)

Values = dict[Any, Any]
"""By control: what the browser sent, or what it is to show."""

_OWN, _TAKEN, _NOTHING = "the file's", "as taken", "nothing"
_SEVERAL, _ONE = "Several slices", "One slice"
_ASKING_AT_ONCE = 16
# The browser saves the text itself, so the server has no file to hand out.
_DOWNLOAD = """page => {
  if (!page) return;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
  link.download = "answer.html";
  link.click();
}"""


class Page:
    def __init__(self, service: Service, scratch: Path) -> None:
        self.service, self.scratch = service, scratch
        self.sessions: dict[str | None, Session] = {}
        # delete_cache clears the uploads that were broken off before they reached a session.
        with gr.Blocks(title="MC-CoT", analytics_enabled=False, fill_width=True, delete_cache=(600, 600)) as blocks:
            gr.HTML(markup.header(service), elem_id="header")
            with gr.Row():
                with gr.Column(scale=2, min_width=300):
                    self._lay_out_scan()
                with gr.Column(scale=4, min_width=300):
                    self._lay_out_question()
            self._connect(blocks)
        self.blocks = blocks

    def _lay_out_scan(self) -> None:
        self.files = gr.File(
            label="Images, DICOM files or a NIfTI file", file_count="multiple", height=90, elem_id="files"
        )
        self.folder = gr.UploadButton("Open a folder of DICOM files", file_count="directory", size="md")
        with gr.Row(elem_id="samples"):
            self.samples = {name: gr.Button(name, size="sm", min_width=0, scale=0) for name in SAMPLES}
        self.preview = gr.HTML(elem_id="preview")
        window = parse_window(self.service.view.window)
        names = {pair: name for name, pair in NAMED_WINDOWS.items()}
        with gr.Group():
            self.series = gr.Dropdown([], label="Series", visible="hidden", allow_custom_value=True)
            with gr.Row():
                self.window = gr.Dropdown(
                    [_OWN, *NAMED_WINDOWS],
                    value=names.get(window, f"{window[0]:g}/{window[1]:g}") if window else _OWN,
                    label="Window, or 40/400",
                    allow_custom_value=True,
                    min_width=140,
                )
                self.plane = gr.Dropdown([_TAKEN, *reversed(PLANES)], label="Plane", visible="hidden", min_width=120)
            self.spread = gr.Radio([_SEVERAL, _ONE], value=_ONE, show_label=False, visible="hidden")
            self.slice = gr.Slider(1, 2, value=1, step=1, precision=0, label="Slice", visible="hidden", buttons=[])

    def _lay_out_question(self) -> None:
        methods = self.service.methods
        with gr.Group():
            self.question = gr.Textbox(label="Question", max_lines=6)
            with gr.Row():
                self.history = gr.Textbox(label="History, if any", lines=2, max_lines=8)
                self.options = gr.Textbox(label="Options, one a line", lines=2, max_lines=8)
            with gr.Row():
                self.method = gr.Dropdown(methods, label="Method", min_width=140)
                self.other = gr.Dropdown([_NOTHING, *methods], label="Compare with", min_width=140)
        with gr.Row():
            self.ask = gr.Button("Ask", variant="primary", min_width=60)
            self.stop = gr.Button("Stop", interactive=False, min_width=60)
            self.save = gr.Button("Save as a page", interactive=False, min_width=170)
        self.message = gr.HTML(elem_id="message")
        self.answers = gr.HTML(elem_id="answers")
        self.saved = gr.Textbox(visible="hidden")

    def _connect(self, blocks: gr.Blocks) -> None:
        on: Any = partial(gr.on, api_visibility="private", show_progress="hidden", concurrency_limit=None)
        viewing = {self.window, self.series, self.plane, self.spread, self.slice}
        scan = {*viewing, self.preview}
        # Decoding takes memory, so two scans at a time.
        decode = partial(on, concurrency_limit=2, concurrency_id="decode", show_progress_on=self.preview)
        for name, button in self.samples.items():
            triggers = [button.click, blocks.load] if name == next(iter(SAMPLES)) else [button.click]
            decode(triggers, self._sampler(name), {self.window, self.question}, {*scan, self.question})
        for source in (self.files, self.folder):
            inputs, outputs = {source, self.window, self.question}, {*scan, source, self.question}
            decode(source.upload, self._taker(source), inputs, outputs, show_progress="minimal")
        changes = [self.window.input, self.series.input, self.plane.input, self.spread.input]
        decode(changes, self._on_view, viewing, scan, trigger_mode="always_last")
        decode(self.slice.input, self._on_slice, viewing, {self.preview, self.spread}, trigger_mode="always_last")
        on(
            [self.ask.click, self.question.submit],
            self._on_ask,
            {*viewing, self.question, self.history, self.options, self.method, self.other},
            {self.answers, self.message, self.ask, self.stop, self.save},
            concurrency_limit=_ASKING_AT_ONCE,
        )
        on(self.stop.click, self._on_stop, None, self.stop)
        on(self.save.click, self._on_save, None, {self.saved, self.message}).then(None, self.saved, js=_DOWNLOAD)
        blocks.unload(self._on_close)

    def _session(self, request: gr.Request) -> Session:
        return self.sessions.setdefault(request.session_hash, Session(self.scratch))

    def _sampler(self, name: str) -> Callable[[Values, gr.Request], Values]:
        def on_sample(values: Values, request: gr.Request) -> Values:
            session = self._session(request)
            session.show_sample(name)
            return self._first_look(session, values) | self._suggest(values, SAMPLES[name][1])

        return on_sample

    def _taker(self, source: Any) -> Callable[[Values, gr.Request], Values]:
        def on_upload(values: Values, request: gr.Request) -> Values:
            session = self._session(request)
            try:
                session.take(values[source] or [])
                shown = self._first_look(session, values)
            except Exception as error:
                shown = {self.preview: _problem(session, error)}
            return shown | {source: None} | self._suggest(values, "")

        return on_upload

    def _suggest(self, values: Values, question: str) -> Values:
        """A question that the visitor typed stays."""
        typed = values[self.question] and values[self.question] not in [own for _, own in SAMPLES.values()]
        return {} if typed else {self.question: question}

    def _first_look(self, session: Session, values: Values) -> Values:
        """A new scan as the settings show it, under the visitor's window, and the controls that suit it."""
        view = replace(self.service.view, series=next(iter(session.series), None))
        hidden = {own: gr.update(visible="hidden") for own in (self.plane, self.spread, self.slice)}
        choices = [(line, label) for label, line in session.series.items()]
        shown = {**hidden, self.series: gr.update(choices=choices, value=view.series, visible=_seen(len(choices) > 1))}
        try:
            view = replace(view, window=self._window(values))
            scans = session.look(view)
        except Exception as error:
            return shown | {self.preview: _problem(session, error)}
        details = _deepest(scans)
        if volumes := details.get("volumes"):
            shown[self.series] = gr.update(choices=[str(n + 1) for n in range(volumes)], value="1", visible=True)
        several = len(details.get("slices", ())) > 1
        return shown | {
            self.preview: self._preview(session, scans, view),
            self.plane: gr.update(value=view.plane or _TAKEN, visible=_seen(details.get("plane"))),
            self.spread: gr.update(value=_SEVERAL if several else _ONE, visible=_seen(details["frames"] > 1)),
            self.slice: _slider(details["frames"], details["frames"] // 2 + 1 if several else details["frame"]),
        }

    def _on_view(self, values: Values, request: gr.Request) -> Values:
        session = self._session(request)
        try:
            view = self._view(values)
            # Another series or plane has another number of slices.
            details = _deepest(session.look(replace(view, frame=1) if view.frame else view))
            count = details["frames"]
            number = values[self.slice] if values[self.slice] <= count else count // 2 + 1
            view = self._view({**values, self.slice: number})
            return {
                self.preview: self._preview(session, session.look(view), view),
                self.slice: _slider(count, number),
                self.spread: gr.update(visible=_seen(count > 1)),
                self.plane: gr.update(visible=_seen(details.get("plane"))),
            }
        except Exception as error:
            return {self.preview: _problem(session, error)}

    def _on_slice(self, values: Values, request: gr.Request) -> Values:
        session = self._session(request)
        try:
            view = self._view({**values, self.spread: _ONE})
            return {self.preview: self._preview(session, session.look(view), view), self.spread: _ONE}
        except Exception as error:
            return {self.preview: _problem(session, error), self.spread: _ONE}

    def _window(self, values: Values) -> str | None:
        return None if values[self.window] in (_OWN, "") else values[self.window]

    def _view(self, values: Values) -> View:
        one = values[self.spread] == _ONE
        return replace(
            self.service.view,
            window=self._window(values),
            series=values[self.series] or None,
            plane=None if values[self.plane] == _TAKEN else values[self.plane],
            frame=values[self.slice] if one else None,
            slices=None if one else self.service.view.slices or DEFAULT_SLICES,
        )

    def _preview(self, session: Session, scans: list[Scan], view: View) -> str:
        return markup.preview(list(session.images.values()), scans, self.service.most_images, bool(view.window))

    def _on_ask(self, values: Values, request: gr.Request) -> Iterator[Values]:
        session, message = self._session(request), ""
        try:
            text, history = values[self.question] or "", (values[self.history] or "").strip()
            check_question(text, history)
            lines = [line.strip() for line in (values[self.options] or "").splitlines() if line.strip()]
            view = self._view(values)
            scans = session.look(view)
            (path, *more_paths), (name, *more_names) = session.images, session.images.values()
            question = Question("1", name, path, text, context=history, options=lettered(lines))
            question = replace(question, more_images=tuple(more_names), more_paths=tuple(more_paths))
            methods = [own for own in dict.fromkeys([values[self.method], values[self.other]]) if own != _NOTHING]
            session.stop, session.answered = threading.Event(), None
            yield {self.message: "", **self._buttons(asking=True, answered=False)}
            for attempts in self.service.answer(methods, question, scans, session.stop):
                yield {self.answers: markup.answers(f"{', '.join(question.images)}: {text}", attempts)}
            session.answered = Answered(attempts, scans, view)
        except Exception as error:
            message = _problem(session, error)
        yield {self.message: message, **self._buttons(asking=False, answered=session.answered is not None)}

    def _buttons(self, asking: bool, answered: bool) -> Values:
        usable = {self.ask: not asking, self.stop: asking, self.save: answered}
        return {button: gr.update(interactive=state) for button, state in usable.items()}

    def _on_stop(self, request: gr.Request) -> Any:
        self._session(request).stop.set()
        return gr.update(interactive=False)

    def _on_save(self, request: gr.Request) -> Values:
        from eval.report import write_answer_page

        session = self._session(request)
        try:
            if not (answered := session.answered):
                raise UserError("There is no answer to save. Ask again.")
            results = [attempt.result for attempt in answered.attempts if attempt.result]
            settings = [attempt.settings | {"image": asdict(answered.view)} for attempt in answered.attempts]
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                write_answer_page(results, settings, Path(folder, "answer.html"), scans=answered.scans)
                return {self.saved: Path(folder, "answer.html").read_text(encoding="utf-8")}
        except Exception as error:
            return {self.saved: "", self.message: _problem(session, error)}

    def _on_close(self, request: gr.Request) -> None:
        if session := self.sessions.pop(request.session_hash, None):
            session.stop.set()
            session.clear()


def _seen(wanted: object) -> Literal[True, "hidden"]:
    return True if wanted else "hidden"


def _deepest(scans: list[Scan]) -> dict[str, Any]:
    return max((scan.details for scan in scans), key=lambda details: details["frames"])


def _slider(count: int, number: int) -> Any:
    return gr.update(maximum=max(count, 2), value=number, visible=_seen(count > 1))


def _problem(session: Session, error: Exception) -> str:
    if not isinstance(error, UserError):
        logger.error("The page met a fault: %s: %s", type(error).__name__, describe_error(error))
    return markup.problem(session.without_paths(describe_error(error)))
