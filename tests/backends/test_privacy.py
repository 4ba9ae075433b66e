"""Keys stay out of everything, and nothing but the configured endpoints is contacted."""

import json
import logging
import os
from pathlib import Path
from unittest import mock
from urllib.request import getproxies

import litellm
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.errors import UserError
from backends.preflight import preflight
from backends.redaction import without_secrets
from eval.settings import compose
from tests.commands import call, finish, make_questions, run, start
from tests.fakes import Failure
from tests.gateways import CALL, engine_at, gateway
from tests.stores import copy_empty_store

KEY = "sk-test-0123456789abcdefghij"


def test_an_echoed_key_is_stored_nowhere_and_no_other_host_is_contacted(provider, workplace):
    copy_empty_store()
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
    assert Path("mlruns").exists() and Path("compiled/prompts.json").exists(), outputs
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


def test_keys_in_addresses_and_headers_are_stored_nowhere_and_runs_that_hold_them_resume(provider, workplace, capsys):
    secrets = ["swordfish-9", "tok3n-in-query", "0123456789abcdef0123"]
    address = f"{provider.address}/{secrets[2]}?api-version=1&code={secrets[1]}"
    words = [*provider.plays("model", "judge"), *make_questions(2), "method=direct", f"judge.api_base='{address}'"]
    words += [f"model.api_base='{address}'", f"+model.params.extra_headers.X-Auth={secrets[0]}"]
    said = " ".join(secrets)
    replies = {"judge": ["3", "3"], "model": [said, Failure(400, said)]}
    provider.reply = lambda request: replies[request.model]["1" in request.question]
    run(*words)
    assert all(secret in provider.requests[0].path for secret in secrets[1:])
    stored = capsys.readouterr().out.encode() + b"".join(
        map(Path.read_bytes, filter(Path.is_file, workplace.rglob("*")))
    )
    assert b"api-version=1" in stored and not [secret for secret in secrets if secret.encode() in stored]
    with pytest.raises(UserError, match="judge.api_base .* Give it again"):
        call("eval.score", "run", "tracking.enabled=false")
    with pytest.raises(UserError, match=r"X-Auth: was \[redacted-\w+\], now \[redacted"):
        run(*words[:-1], "+model.params.extra_headers.X-Auth=another")
    manifest = json.loads(Path("run/run.json").read_text())  # As release 0fb4577 left it.
    manifest["identity"]["model"] |= {"api_base": address, "params": {"extra_headers": {"X-Auth": secrets[0]}}}
    Path("run/run.json").write_text(json.dumps(manifest))
    provider.requests.clear()
    provider.reply = lambda request: "3"
    assert run(*words) and [request.model for request in provider.requests] == ["model", "judge"]
    assert secrets[0] not in Path("run/run.json").read_text()


@given(st.from_regex(r"[\w.~-]{1,12}", fullmatch=True), st.from_regex(r"zq[A-Za-z0-9%._=+/-]{6,40}", fullmatch=True))
def test_any_header_or_query_value_is_masked_once(name, value):
    settings = {"api_base": f"https://gateway.invalid/v1?x{name}x={value}", "params": {"headers": {f"x{name}x": value}}}
    masked = without_secrets(settings)
    assert value not in json.dumps(masked) and without_secrets(masked) == masked
    assert masked["api_base"].startswith("https://gateway.invalid/v1?x")
