"""A stand-in for a provider on 127.0.0.1, for the benchmark. Its replies have the asked layout and mean nothing."""

import hashlib
import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_LAYOUT_LINE = re.compile(r"^([\w -]+): <(.*)>$", re.MULTILINE)


def prompt_of(request: dict[str, Any]) -> str:
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def filler(prompt: str) -> str:
    """Text that differs with the prompt and the label, so that no later calls are merged as equal."""

    def text(label: str = "", hint: str = "") -> str:
        if re.fullmatch(r"(?:\S+ or )+\S+", hint):
            return hint.split()[-1]
        return f"Filler {hashlib.sha256((prompt + label).encode()).hexdigest()[:12]}."

    return "\n".join(f"{label}: {text(label, hint)}" for label, hint in _LAYOUT_LINE.findall(prompt)) or text()


def completion(text: str | None, prompt: str, **choice: Any) -> dict[str, Any]:
    tokens = {"prompt_tokens": len(prompt) // 4 + 1, "completion_tokens": len(text or "") // 4 + 1}
    choices = [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop", **choice}]
    return {
        "id": "loopback",
        "object": "chat.completion",
        "created": 0,
        "model": "loopback",
        "choices": choices,
        "usage": {**tokens, "total_tokens": sum(tokens.values())},
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "LoopbackServer"

    def do_POST(self) -> None:
        prompt = prompt_of(self.read_request())
        time.sleep(self.server.latency)
        self.send(200, completion(filler(prompt), prompt))

    def read_request(self) -> dict[str, Any]:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.recorded is not None:
            self.server.recorded.append(body)
        return dict(json.loads(body))

    def send(self, status: int, body: dict[str, Any], headers: dict[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": str(len(data)),
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep quiet."""


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 1024
    recorded: list[bytes] | None = None
    """Gets each request."""

    def __init__(self, latency: float = 0.0, handler: type[Handler] = Handler) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.latency = latency
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
