"""llama-server and Ollama themselves, with the smallest models. `make servers` installs them and runs this."""

import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from backends.calls import Call, Turn
from backends.errors import StopRun, UserError
from backends.routed.request import blank_picture
from tests.commands import answers, call, make_questions, run
from tests.gateways import engine_at, numbered

FOLDER = Path(os.environ.get("MCCOT_SERVERS", "")).absolute()
GGUF = FOLDER / "SmolVLM-256M-Instruct"
PROJECTOR = GGUF / "q8_0" / "mmproj.gguf"
LLAMA_SERVER = FOLDER / "llamacpp" / "bin" / "llama-server"
CONTEXT = 1024
SMOLVLM_TEMPLATE = (
    '<|im_start|>{{ range .Messages }}{{ if eq .Role "assistant" }}Assistant{{ else }}User{{ end }}: '
    "{{ .Content }}<end_of_utterance>\n{{ end }}Assistant:"
)
pytestmark = [pytest.mark.slow, pytest.mark.skipif("MCCOT_SERVERS" not in os.environ, reason="see `make servers`")]


class Server:
    def __init__(self, setting, home):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.setting, self.home, self.address = setting, home, f"http://127.0.0.1:{self.port}"
        self.process = None

    def launch(self, *command, **environment):
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment, start_new_session=True
            )
        while self.process.poll() is None:
            with suppress(httpx.TransportError):
                return httpx.get(self.address)
            time.sleep(0.05)
        raise RuntimeError((self.home / "log").read_text())

    def kill(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def engine(self, **settings):
        return engine_at(self.address, f"{self.kind}/tiny", timeout=600, params=self.params, **settings)

    def settings(self, tokens=12):
        chosen = {"name": f"{self.kind}/tiny", "api_base": self.address, "max_tokens.default": tokens}
        words = [f"{self.setting}={self.kind}", *(f"{self.setting}.{name}={value}" for name, value in chosen.items())]
        return words + [f"+{self.setting}.params.{name}={value}" for name, value in self.params.items()]


class LlamaCpp(Server):
    kind, params = "llamacpp", {}

    def start(self, precision="q8_0"):
        """It is still loading when this returns."""
        model = ["-m", GGUF / precision / f"{self.setting}.gguf", "--alias", "tiny", "-c", CONTEXT, "-t", 1]
        model += ["--mmproj", PROJECTOR] * (self.setting == "model")
        self.launch(LLAMA_SERVER, "--offline", "--no-ui", "--port", self.port, *model)


class Ollama(Server):
    kind, params = "ollama", {"num_thread": 1}

    def start(self, precision="q8_0"):
        program, recipe = FOLDER / "ollama/bin/ollama", self.home / "Modelfile"
        environment = {"HOME": str(self.home), "OLLAMA_MODELS": str(self.home / "models")}
        environment |= {"OLLAMA_HOST": self.address, "OLLAMA_NO_CLOUD": "1"}
        self.launch(program, "serve", **environment)
        vision = f'FROM {PROJECTOR}\nTEMPLATE """{SMOLVLM_TEMPLATE}"""' * (self.setting == "model")
        recipe.write_text(f"FROM {GGUF / precision / self.setting}.gguf\n{vision}")
        create = [program, "create", "tiny", "-f", recipe]
        subprocess.run(create, env=os.environ | environment, check=True, capture_output=True)


@pytest.fixture(scope="module", params=[LlamaCpp, Ollama])
def servers(request, tmp_path_factory):
    both = [request.param(setting, tmp_path_factory.mktemp(setting)) for setting in ("model", "llm")]
    try:
        for server in both:
            server.start()
        yield both
    finally:
        for server in both:
            server.kill()


def test_mccot_answers(servers):
    model, llm = servers
    assert run(*model.settings(24), *llm.settings(24), "limit=1", "local_only=true", "max_cost=0"), answers()
    (record,) = answers().values()
    assert record["answer"] and {step["role"] for step in record["steps"]} == {"llm", "mllm"}
    assert all(step["input_tokens"] and step["model"] == "tiny" and step["cost"] == 0 for step in record["steps"])


def test_each_image_is_read_and_a_text_model_is_refused(servers):
    model, llm = servers
    calls = [Call((Turn("user", "A: B: Which?", (blank_picture(),) * n, (2, 5)[:n]),), 1) for n in range(3)]
    none, one, two = (model.engine().reply(call).input_tokens for call in calls)
    assert one - none >= 64 and two - one >= 64
    with pytest.raises(UserError, match="takes no images"):
        llm.engine(setting="model").check()


def test_limits_seeds_and_token_probabilities(servers):
    engine = servers[1].engine()
    reply = engine.reply(numbered(1, max_tokens=3, top_logprobs=5))
    assert reply.truncated and reply.output_tokens == 3 and "".join(token.text for token in reply.tokens) == reply.text
    assert all(len(token.top) == 5 and token.logprob == max(token.top.values()) < 0 for token in reply.tokens)
    first, again, other = (engine.reply(numbered(1, temperature=1.5, seed=seed)).text for seed in (1, 1, 2))
    assert first == again != other


def test_a_prompt_that_is_too_long_fails_its_question(servers):
    assert not run(*servers[1].settings(), "method=blind", *make_questions(1, context="cough " * 9000))
    assert answers()["q0"]["error"].startswith("too_long")


def test_prompts_are_read_whole_where_the_servers_defaults_would_lose_them(servers):
    """Ollama cuts one of over 4,096 tokens. llama-server fails all that together overfill its context."""
    engine = servers[1].engine(backoff=0.1)
    counts = [4200] if servers[1].kind == "ollama" else [2, 400, 401, 402]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(engine.reply, [Call((Turn("user", f"{count}" + " a" * count),), 2) for count in counts])
    assert all(reply.input_tokens > count for reply, count in zip(replies, counts, strict=True))


def test_a_run_survives_a_killed_server_but_not_other_weights(servers):
    llm = servers[1]
    words = [*llm.settings(), "llm.retries=0", "method=blind", "concurrency=1", *make_questions(16)]
    with ThreadPoolExecutor(1) as pool:
        running, file = pool.submit(run, *words), Path("run/answers.jsonl")
        while not (running.done() or (file.exists() and file.stat().st_size)):
            time.sleep(0.01)
        llm.kill()
        with pytest.raises(StopRun, match="not answering"):
            running.result()
    with pytest.raises(UserError, match="No server answers"):
        run(*words)
    llm.start("bf16")
    with pytest.raises(UserError, match="llm.weights: was"):
        run(*words)
    llm.kill()
    llm.start()
    assert run(*words) and len(answers()) == 16


def test_the_benchmark_gives_llama_server_the_products_prompts_and_image_tokens(tiny_models):
    peer = [f"gguf=[{GGUF / 'q8_0'}]", f"llama_server={LLAMA_SERVER} --offline --threads 1", "slots=2"]
    assert call("programs.bench", *tiny_models, *peer, "limit=1", "baseline_limit=0", "out=bench.json")
    figures = json.loads(Path("bench.json").read_text())
    ours, theirs = figures["product, same work"], figures["llama-server q8_0"]
    assert theirs["input_tokens"] == pytest.approx(ours["input_tokens"], rel=0.02) and theirs["peak_memory_gb"] > 0.3
    assert theirs["ratio"] == pytest.approx(ours["questions_per_minute"] / theirs["questions_per_minute"])
