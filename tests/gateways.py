"""A server on loopback that speaks several providers' protocols, or plays a proxy, and engines that call it."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message

from backends.budget import Budget
from backends.calls import Call, Turn
from backends.routed.servers import open_routed
from backends.routed.settings import RoutedSettings
from programs.benchmark.loopback import Handler, LoopbackServer, completion

CALL = Call((Turn("user", "Which organ?"),), 10)


@dataclass
class Seen:
    path: str
    headers: Message
    body: dict


def answer_in_kind(seen):
    if "/messages" in seen.path:
        content, usage = [{"type": "text", "text": "Liver"}], {"input_tokens": 9, "output_tokens": 2}
        return 200, {"model": "m", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
    if "generateContent" in seen.path:
        candidate = {"content": {"role": "model", "parts": [{"text": "Liver"}]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 2, "totalTokenCount": 11}
        return 200, {"modelVersion": "m", "candidates": [candidate], "usageMetadata": usage}
    if "/api/" in seen.path:
        return 200, {"message": {"role": "assistant", "content": "Liver"}, "done": True, "eval_count": 2}
    return 200, completion("Liver", "Which organ?")


class _Handler(Handler):
    def do_POST(self):
        seen = Seen(self.path, self.headers, self.read_request())
        if not self.path.endswith("/api/show"):
            self.server.requests.append(seen)
        self.send(*self.server.reply(seen))

    def do_GET(self):
        self.send(404, {})


@contextmanager
def gateway():
    """Set `reply` to a function of the request that returns a status and a body. Nothing is ever passed on."""
    server = LoopbackServer(handler=_Handler)
    server.requests, server.reply, server.root = [], answer_in_kind, server.address.removesuffix("/v1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def engine_at(address, name="hosted_vllm/m", budget=None, cache=None, **settings):
    settings = RoutedSettings(name, api_base=address, **{"backoff": 0, **settings})
    return open_routed(settings, cache, budget or Budget())


def numbered(number, **changes):
    return Call((Turn("user", f"Question: {number}"),), **{"max_tokens": 10, **changes})
