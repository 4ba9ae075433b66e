"""Ollama and llama-server, as their stand-ins play them."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.cache import ReplyCache
from backends.calls import Call, Turn
from backends.errors import PromptTooLong, StopRun, UserError
from backends.routed.request import blank_picture
from tests.commands import answers, make_questions, run
from tests.fakes import Failure
from tests.gateways import CALL, engine_at, numbered
from tests.served import LlamaCpp, Ollama, serving


@pytest.fixture(autouse=True)
def no_usual_port(monkeypatch):
    """LiteLLM has look-ups of its own at Ollama's usual port. Any such connection is blocked, and fails the test."""
    connect, strays = socket.socket.connect, []

    def guarded(self, address):
        if address[1] == 11434:
            strays.append(address)
            raise ConnectionRefusedError
        connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", guarded)
    yield
    assert not strays


@pytest.fixture
def ollama():
    with serving(Ollama) as server:
        yield server


def words(count):
    return Call((Turn("user", "a " * count),), 10)


def test_ollama_reads_a_long_history_whole_needs_no_key_and_costs_nothing(ollama):
    settings = ["llm=ollama", f"llm.api_base={ollama.address}", "local_only=true", "max_cost=0", "method=blind"]
    assert run(*settings, *make_questions(1, context="cough " * 9000))
    (step,) = answers()["q0"]["steps"]
    assert step["input_tokens"] > 9000 and not step["shortened"] and step["model"] == "llama3.1"


def test_ollamas_context_grows_until_the_models_own_is_too_short(ollama):
    engine = engine_at(ollama.address, "ollama/llama3.1")
    assert [engine.reply(words(count)).input_tokens for count in (10, 5000, 11)] == [10, 5000, 11]
    with pytest.raises(PromptTooLong):
        engine.reply(words(33_000))
    assert [request["options"]["num_ctx"] for request in ollama.requests] == [4096, 4096, 8192, 8192, 32768]
    with pytest.raises(PromptTooLong):
        engine_at(ollama.address, "ollama/llama3.1", params={"num_ctx": 100}).reply(words(101))


def test_ollama_gets_images_in_their_places_and_gives_token_probabilities(ollama):
    engine = engine_at(ollama.address, "ollama_chat/llama3.1:latest")
    engine.reply(Call((Turn("user", "Old: New: Which?", (blank_picture(),) * 2, (4, 9)),), 10))
    shown = [(len(message.get("images", ())), message["content"]) for message in ollama.requests[0]["messages"]]
    assert shown == [(0, "Old:"), (1, " New:"), (1, " Which?")]
    assert engine.reply(numbered(0, top_logprobs=5)).tokens == (("Liver", -0.5, {}),)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ollama/gemma3", {}, "`ollama pull gemma3`.*llama3.1:latest"),
        ("ollama/llama3.1", {"setting": "model"}, "takes no images"),
        ("ollama/llama3.1", {"params": {"num_ctxx": 9}}, "does not take llm.params.num_ctxx"),
    ],
)
def test_what_ollama_lacks_is_named_at_the_start(ollama, name, settings, message):
    ollama.capabilities = ["completion"]
    with pytest.raises(UserError, match=message):
        engine_at(ollama.address, name, **settings).check()


def test_a_cloud_model_under_a_local_name_leaves_the_machine(ollama):
    ollama.more = {"remote_host": "https://cloud.invalid"}
    assert engine_at(ollama.address, "ollama/llama3.1").destination == "https://cloud.invalid"


def test_behind_a_gateway_ollama_gets_no_prompt_that_it_could_cut(provider):
    engine = engine_at(provider.address, "ollama/llama3.1")
    assert engine.reply(CALL).text and provider.requests[0].path == "/v1/chat/completions"
    with pytest.raises(PromptTooLong, match="num_ctx"):
        engine.reply(words(9000))
    provider.reply = lambda request: Failure(404, 'model "llama3.1" not found, try pulling it first')
    with pytest.raises(StopRun, match="ollama pull llama3.1"):
        engine.reply(numbered(0))


@pytest.mark.parametrize(("kind", "other"), [(Ollama, {"digest": "b" * 64}), (LlamaCpp, {"size": 50})])
@pytest.mark.slow
def test_two_quantisations_under_one_name_are_two_models(kind, other):
    setting = kind.__name__.lower()
    with serving(kind) as server:
        settings = [f"llm={setting}", f"llm.api_base={server.address}", "method=blind", *make_questions(1)]
        assert run(*settings) and run(*settings, "out=cached") and len(server.requests) == 1
        engine = engine_at(server.address, f"{setting}/llama3.1", cache=ReplyCache())
        engine.check()
        vars(server).update(other)
        with pytest.raises(StopRun, match="is now"):
            engine.reply(CALL)
        with pytest.raises(UserError, match="llm.weights: was"):
            run(*settings)
        assert run(*settings, "out=other") and len(server.requests) == 3


@pytest.mark.slow
def test_llama_server_is_waited_for_and_gets_as_many_calls_as_its_slots_and_context_hold():
    with serving(LlamaCpp, loading=1) as server, ThreadPoolExecutor(12) as pool:
        engine = engine_at(server.address.removesuffix("/v1"), "llamacpp/any")
        list(pool.map(lambda number: engine.reply(numbered(number)), range(24)))
        assert 2 <= max(map(len, server.requests)) <= 4 and not engine.follows_layouts
        assert all(reply.text == "Liver" for reply in pool.map(lambda count: engine.reply(words(count)), range(40, 46)))
        with pytest.raises(PromptTooLong):
            engine.reply(words(64))


def test_a_llama_server_without_a_projector_or_none_at_all_is_named():
    with serving(LlamaCpp, vision=False) as server, pytest.raises(UserError, match="takes no images"):
        engine_at(server.address, "llamacpp/any", setting="model").check()
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        port = unlistening.getsockname()[1]
        with pytest.raises(UserError, match=f"llama-server -m .* --port {port}"):
            engine_at(f"http://127.0.0.1:{port}", "llamacpp/any").check()
