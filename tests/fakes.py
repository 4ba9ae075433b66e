"""A provider on loopback that records its requests and answers, or fails, as a test tells it to."""

import base64
import io
import re
import threading
from dataclasses import dataclass, field

from PIL import Image

from programs.benchmark.loopback import Handler, LoopbackServer, completion, filler, prompt_of

DROP = object()
"""In place of a reply: close the connection."""


@dataclass
class Failure:
    status: int
    message: str = "trouble"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    body: dict
    path: str
    key: str

    @property
    def prompt(self):
        return prompt_of(self.body)

    @property
    def opening(self):
        """After worked examples, the instruction is in the first message and not in the last."""
        messages = self.body["messages"]
        return prompt_of({"messages": messages[:1]}) + "\n" if len(messages) > 1 else ""

    @property
    def model(self):
        return self.body["model"]

    @property
    def question(self):
        found = re.findall(r"^Question: (.*)$", self.prompt, re.MULTILINE)
        return found[-1] if found else ""

    @property
    def images(self):
        parts = [
            part
            for message in self.body["messages"]
            if isinstance(message["content"], list)
            for part in message["content"]
        ]
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


class _Handler(Handler):
    def do_POST(self):
        request = Request(self.read_request(), self.path, self.headers.get("Authorization", ""))
        self.server.requests.append(request)
        reply = self.server.reply(request)
        if reply is None:
            reply = filler(request.opening + request.prompt)
        if reply is DROP:
            self.close_connection = True
        elif isinstance(reply, Failure):
            self.send(
                reply.status,
                {"error": {"message": reply.message, "type": reply.code, "code": reply.code}},
                reply.headers,
            )
        else:
            self.send(200, completion(reply, request.prompt) if isinstance(reply, str) else reply)


class Provider(LoopbackServer):
    """Set `reply` to a function of the request. It returns text, a completion, a Failure, DROP, or None."""

    def __init__(self):
        super().__init__(handler=_Handler)
        self.requests = []
        self.reply = lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""

    def plays(self, *settings):
        """The overrides that route each setting here, under its own name as the model's."""
        options = ("={0}", ".name=hosted_vllm/{1}", ".api_base={2}", ".backoff=0.001")
        return [setting + option.format("api", setting, self.address) for setting in settings for option in options]


def cut(text):
    return completion(text, "", finish_reason="length")
