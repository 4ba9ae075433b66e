"""Times llama-server on the calls that the product made.

The product holds small models to a layout and ends their replies early, so a run of its own would give the server other
prompts and more to write. Here it gets the same prompts and images, and writes as many tokens as the product chose.
No call waits for an earlier stage, and each model has the machine to itself, which favours the server.
"""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from backends.errors import UserError
from backends.routed.request import messages_of
from programs.benchmark.settings import BenchConfig
from programs.benchmark.timing import MadeCall, peak_memory_gb

_TEMPLATE_TOKENS = 8
"""By how many tokens two renderings of one prompt may differ. A further tile has 64 or more."""


def check_peers(config: BenchConfig, settings: Sequence[str]) -> None:
    names = [*settings, *["mmproj"] * ("model" in settings)]
    for file in (Path(folder, f"{name}.gguf").expanduser() for folder in config.gguf for name in names):
        if not file.is_file():
            raise UserError(f"{file} is missing. tests/real_servers/prepare.sh makes such folders.")
    if not shutil.which(program := shlex.split(config.llama_server)[0]):
        raise UserError(f"{program} is not installed. Give its path in llama_server=...")


def time_server(config: BenchConfig, folder: Path, calls: Sequence[MadeCall], questions: int) -> dict[str, Any]:
    """Loading is not timed. The peak memory is that of both models' servers together."""
    figures: dict[str, Any] = {"seconds": 0.0, "peak_memory_gb": 0.0, "input_tokens": 0}
    for setting in sorted({own.setting for own in calls}):
        own_calls = [own for own in calls if own.setting == setting]
        context = max(own.input_tokens + own.chosen_tokens for own in own_calls) + 2 * _TEMPLATE_TOKENS
        options = ["--model", str(folder / f"{setting}.gguf"), "--parallel", str(config.slots)]
        options += ["--ctx-size", str(config.slots * context)]
        options += ["--mmproj", str(folder / "mmproj.gguf")] * (setting == "model")
        with _serving([*shlex.split(config.llama_server), *options], figures) as client:
            started = time.perf_counter()
            figures["input_tokens"] += send_all(client, own_calls, config.slots)
            figures["seconds"] += time.perf_counter() - started
    return figures | {
        "questions": questions,
        "questions_per_minute": 60 * questions / figures["seconds"],
        "batch_size": config.slots,
    }


def send_all(client: httpx.Client, calls: Sequence[MadeCall], slots: int) -> int:
    """The prompt tokens that the server saw.

    A slot keeps its last prompt. So like prompts follow each other, and all calls about an image go to one slot.
    """
    groups: dict[object, list[MadeCall]] = {}
    for number, own in enumerate(sorted(calls, key=lambda own: [turn.text for turn in own.call.turns])):
        groups.setdefault(tuple(own.call.pictures) or number, []).append(own)
    waiting = deque(sorted(groups.values(), key=len, reverse=True))

    def work(slot: int) -> int:
        seen = 0
        with suppress(IndexError):
            while group := waiting.popleft():
                seen += sum(_send(client, own, slot) for own in group)
        return seen

    with ThreadPoolExecutor(slots) as pool:
        return sum(pool.map(work, range(slots)))


def _send(client: httpx.Client, made: MadeCall, slot: int) -> int:
    request = {"messages": messages_of(made.call), "temperature": made.call.temperature, "id_slot": slot}
    response = client.post(
        "/v1/chat/completions", json=request | {"max_tokens": made.chosen_tokens, "ignore_eos": True}
    )
    if not response.is_success:
        raise UserError(f"llama-server failed a call, so the timing would mislead: {response.text[:300]}")
    seen: int = response.json()["usage"]["prompt_tokens"]
    if abs(seen - made.input_tokens) > _TEMPLATE_TOKENS:
        raise UserError(
            f"llama-server read {seen} tokens where the product read {made.input_tokens}, so the timing would mislead. "
            "Both need the same checkpoint, and `views` must say how many the server makes of an image."
        )
    return seen


@contextmanager
def _serving(command: list[str], figures: dict[str, Any]) -> Iterator[httpx.Client]:
    """Afterwards, `figures` has the server's memory added, and its `build`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, headers={"Connection": "close"})
    with client, tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stdout=log, stderr=log)
        try:
            while not _is_ready(client):
                if server.poll() is not None:
                    raise UserError(f"llama-server did not start:\n{Path(log.name).read_text(errors='replace')[-800:]}")
                time.sleep(0.1)
            features = re.findall(r"system_info: (.*)", Path(log.name).read_text(errors="replace"))
            figures["build"] = " ".join([client.get("/props").json()["build_info"], *features])
            yield client
        finally:
            if server.returncode is None:
                os.kill(server.pid, signal.SIGKILL)
                figures["peak_memory_gb"] += peak_memory_gb(os.wait4(server.pid, 0)[2])
                server.wait()


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False
