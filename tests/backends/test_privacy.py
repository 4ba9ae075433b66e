"""Keys stay out of everything, and nothing but the configured endpoints is contacted."""

import logging
import os
from pathlib import Path
from unittest import mock
from urllib.request import getproxies

import litellm
import pytest

from backends.errors import UserError
from backends.preflight import preflight
from eval.settings import compose
from tests.commands import finish, make_questions, start
from tests.fakes import Failure
from tests.gateways import CALL, engine_at, gateway

KEY = "sk-test-0123456789abcdefghij"


def test_an_echoed_key_is_stored_nowhere_and_no_other_host_is_contacted(provider, workplace):
    hosted = {"model": "qwen_vl_max", "llm": "gpt35", "judge": "deepseek"}
    words = [
        word for role, name in hosted.items() for word in (f"{role}={name}", f"{role}.api_base={provider.address}")
    ]
    words += [*make_questions(4, 4), "method=qvix"]
    keys = {f"{name}_API_KEY": KEY for name in ("OPENAI", "DASHSCOPE", "DEEPSEEK")}
    provider.reply = lambda request: (
        Failure(400, f"Bad {request.key}") if "1" in request.question else f"You sent {request.key}"
    )
    outputs = [finish(start("programs.run", *words, "out=run", **keys))[1]]
    outputs.append(finish(start("optimize.run", *words, "out=compiled", "optimizer.budget=12", **keys))[1])
    provider.reply = lambda request: Failure(401, f"Incorrect API key provided: {request.key}")
    outputs.append(finish(start("programs.run", *words, "out=run", **keys))[1])
    assert all(request.key == f"Bearer {KEY}" for request in provider.requests)
    assert "[redacted]" in outputs[0] and "was rejected" in outputs[2] and KEY not in "".join(outputs)
    assert Path("mlflow.db").exists() and Path("compiled/prompts.json").exists(), outputs
    assert not [file for file in workplace.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    assert not Path("contacts.log").exists()


def test_the_hook_notes_and_blocks_a_look_up():
    """The event is only announced, so nothing is looked up even if the hook fails."""
    Path("announce.py").write_text("import sys; sys.audit('socket.gethostbyname', 'elsewhere.invalid')")
    assert finish(start("announce"))[0] == 1 and Path("contacts.log").read_text() == "elsewhere.invalid\n"


def test_what_leaves_the_machine_is_said_and_can_be_refused(provider, monkeypatch):
    settings = compose("run", provider.plays("model", "llm", "judge") + ["local_only=true"])
    assert [level for level, _ in preflight(settings, ["model", "llm", "judge"])] == [logging.INFO]
    monkeypatch.setattr(
        "backends.routed.engine.is_loopback", lambda address: False
    )  # The test's server stands in for a remote one.
    with pytest.raises(UserError, match="local_only=true, but model .* sends images and text"):
        preflight(settings, ["model"])
    said = [text for _, text in preflight({**settings, "local_only": False}, ["model", "llm"])]
    assert "llm (hosted_vllm/llm) sends text to" in said[0] and "sends images and text" in said[1]
    assert not provider.requests


@pytest.mark.parametrize(
    ("address", "local"),
    [
        ("http://localhost:1/v1", True),
        ("http://[::1]:1", True),
        ("127.0.0.2:6379", True),
        ("http://127.0.0.1.example.invalid", False),
        ("auto", False),
    ],
)
def test_loopback_addresses(address, local):
    from backends.routed.addresses import is_loopback

    assert is_loopback(address) == local


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_a_proxy_never_sees_a_call_to_this_machine(variable):
    names = ("hosted_vllm/m", "openai/m", "azure/m", "anthropic/m", "gemini/m", "ollama_chat/m")
    with gateway() as server, gateway() as proxy, mock.patch.dict(os.environ):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        os.environ.update({variable: proxy.root, "NO_PROXY": "intranet.invalid"})
        # The caller has used LiteLLM already, so its clients know the proxy.
        litellm.in_memory_llm_clients_cache.flush_cache()
        litellm.completion("hosted_vllm/m", [{"role": "user", "content": "Hello"}], api_base=server.address)
        for name in names:
            assert engine_at(server.root, name).reply(CALL).text == "Liver"
        assert (len(proxy.requests), len(server.requests)) == (1, len(names))
        assert getproxies()["no"] == "intranet.invalid,127.0.0.1" and os.environ[variable] == proxy.root


@pytest.mark.parametrize(
    ("name", "params", "destination"),
    [
        ("hosted_vllm/m", {"api_base": "http://far.invalid/v1"}, "far.invalid"),
        ("hosted_vllm/m", {"base_url": "http://far.invalid/v1"}, "far.invalid"),
        ("hosted_vllm/m", {"fallbacks": ["openai/m"]}, "llm.params.fallbacks"),
        ("hosted_vllm/m", {"custom_llm_provider": "replicate"}, "llm.params.custom_llm_provider"),
        ("ollama/gpt-oss:120b-cloud", {}, "Ollama's cloud"),
        ("sagemaker/m", {}, "the provider sagemaker"),
    ],
)
def test_a_local_address_does_not_hide_another_way_out(provider, name, params, destination):
    """Nothing is called."""
    assert destination in engine_at(provider.address, name, params=params).destination


def test_an_address_in_params_is_the_one_called_and_checked(provider):
    with gateway() as other:
        engine = engine_at(provider.address, params={"api_base": other.address})
        assert engine.reply(CALL).text == "Liver" and not provider.requests
    words = [*provider.plays("model"), "local_only=true", "+model.params.api_base=http://far.invalid/v1"]
    with pytest.raises(UserError, match="local_only=true, but .* far.invalid"):
        preflight(compose("run", words), ["model"])


def test_the_notice_names_solved_cases(provider):
    settings = compose("run", provider.plays("model", "llm") + ["model.api_base=http://far.invalid/v1"])
    ((_, said),) = preflight(settings, ["model", "llm"], with_cases=True)
    assert "solved cases' questions, answers and images, to far.invalid" in said
