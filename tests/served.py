"""Stand-ins for the servers that can be asked what they hold. Their bodies are shaped as the real ones'."""

import threading
import time
from contextlib import contextmanager

from programs.benchmark.loopback import Handler, LoopbackServer, completion, prompt_of


class Ollama(Handler):
    """A token is a word. It cuts a long prompt unless told not to, and ignores images if it is blind."""

    defaults = {"digest": "a" * 64, "context": 32768, "capabilities": ["completion", "vision"], "more": {}}

    def do_GET(self):
        held = {"name": "llama3.1:latest", "digest": self.server.digest, "details": {"quantization_level": "Q4_K_M"}}
        self.send(200, {"models": [held | self.server.more]})

    def do_POST(self):
        body, server = self.read_request(), self.server
        if self.path == "/api/show":
            about = {"general.architecture": "llama", "llama.context_length": server.context}
            return self.send(200, {"model_info": about, "capabilities": server.capabilities})
        server.requests.append(body)
        context = min(body["options"].get("num_ctx", 4096), server.context)
        tokens = sum(len(message["content"].split()) for message in body["messages"])
        if tokens > context and body.get("truncate") is False:
            return self.send(400, {"error": "the input length exceeds the context length"})
        reply = {"model": body["model"], "message": {"role": "assistant", "content": "Liver"}, "done_reason": "stop"}
        if body.get("logprobs"):
            reply["logprobs"] = [{"token": "Liver", "logprob": -0.5, "bytes": list(b"Liver")}]
        return self.send(200, reply | {"done": True, "prompt_eval_count": min(tokens, context), "eval_count": 1})


class LlamaCpp(Handler):
    """A token is a word, and the slots share the context."""

    defaults = {"size": 100, "context": 64, "loading": 0, "vision": True}

    def fail(self, status, message, kind):
        self.send(status, {"error": {"code": status, "message": message, "type": kind}})

    def do_GET(self):
        server = self.server
        if server.loading:
            server.loading -= 1
            self.fail(503, "Loading model", "unavailable_error")
        elif self.path.startswith("/props"):
            about = {"total_slots": 4, "model_alias": "mine", "model_path": "C:\\models\\mine.gguf"}
            self.send(200, about | {"modalities": {"vision": server.vision}})
        else:
            self.send(200, {"data": [{"id": "mine", "meta": {"n_params": 135_000_000, "size": server.size}}]})

    def do_POST(self):
        body, server = self.read_request(), self.server
        tokens = len(prompt_of(body).split())
        if tokens >= server.context:
            message = f"request ({tokens} tokens) exceeds the available context size ({server.context} tokens)"
            return self.fail(400, message, "exceed_context_size_error")
        server.in_slots.append(tokens)
        time.sleep(0.03)
        server.requests.append(together := list(server.in_slots))
        server.in_slots.remove(tokens)
        if sum(together) > server.context:
            return self.fail(500, "Context size has been exceeded.", "server_error")
        return self.send(200, completion("Liver", "") | {"model": "mine", "system_fingerprint": "b1-3c585b3"})


@contextmanager
def serving(kind, **state):
    server = LoopbackServer(handler=kind)
    vars(server).update(kind.defaults | state, requests=[], in_slots=[])
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
