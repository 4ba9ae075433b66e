"""Keys stay out of everything, and nothing but the configured endpoints is contacted."""

import json
import logging
import sqlite3
from pathlib import Path
from unittest import mock

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.cache import ReplyCache
from backends.errors import UserError
from backends.redaction import without_secrets, words_without_secrets
from eval.config import RunConfig
from eval.preflight import preflight
from eval.settings import compose
from tests.commands import answers, call, finish, make_questions, run, start
from tests.fakes import Failure
from tests.gateways import CALL, engine_at, gateway
from tests.stores import copy_empty_store

KEY = "sk-test-0123456789abcdefghij"


@pytest.mark.slow
def test_an_echoed_key_is_stored_nowhere_and_no_other_host_is_contacted(provider, workplace, monkeypatch):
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
    output = finish(start("programs.run", *words, "out=run", **keys))[1]
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    provider.reply = lambda request: "3" if "deepseek" in request.model else f"You sent {request.key}"
    call("optimize.run", *words, "out=compiled", "optimizer.budget=12", "tracking.enabled=false")
    provider.reply = lambda request: Failure(401, f"Incorrect API key provided: {request.key}")
    with pytest.raises(UserError, match="was rejected") as stopped:
        run(*words, "cache=false")
    assert all(request.key == f"Bearer {KEY}" for request in provider.requests)
    assert "[redacted]" in output and KEY not in output + str(stopped.value)
    assert not [file for file in workplace.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    assert not Path("contacts.log").exists()


@pytest.mark.slow
def test_the_hook_notes_and_blocks_a_look_up():
    """The event is only announced, so nothing is looked up even if the hook fails."""
    Path("announce.py").write_text("import sys; sys.audit('socket.gethostbyname', 'elsewhere.invalid')")
    assert finish(start("announce"))[0] == 1 and Path("contacts.log").read_text() == "elsewhere.invalid\n"


def test_what_leaves_the_machine_is_said_and_can_be_refused(provider, monkeypatch):
    settings = compose(RunConfig, provider.plays("model", "llm", "judge") + ["local_only=true"])
    assert [level for level, _ in preflight(settings, ["model", "llm", "judge"])] == [logging.INFO]
    monkeypatch.setattr(
        "backends.routed.engine.is_loopback", lambda address: False
    )  # The test's server stands in for a remote one.
    with pytest.raises(UserError, match="local_only=true, but model .* sends images and text"):
        preflight(settings, ["model"])
    said = [text for _, text in preflight(settings.changed({"local_only": False}), ["model", "llm"])]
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


@pytest.mark.slow
def test_a_proxy_never_sees_a_call_to_this_machine():
    Path("calls.py").write_text("""
import sys
from tests.gateways import CALL, engine_at
for name in ("hosted_vllm/m", "openai/m", "azure/m", "anthropic/m", "gemini/m"):
    engine_at(sys.argv[1], name, retries=0).reply(CALL)
""")
    with gateway() as server, gateway() as proxy:
        proxies = {"HTTP_PROXY": proxy.root, "all_proxy": proxy.root, "no_proxy": "intranet.invalid"}
        assert finish(start("calls", server.root, **proxies))[0] == 0
    assert (len(proxy.requests), len(server.requests)) == (0, 5)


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
        preflight(compose(RunConfig, words), ["model"])


def test_the_notice_names_solved_cases(provider):
    settings = compose(RunConfig, provider.plays("model", "llm") + ["model.api_base=http://far.invalid/v1"])
    ((_, said),) = preflight(settings, ["model", "llm"], with_cases=True)
    assert "solved cases' questions, answers and images, to far.invalid" in said


@pytest.mark.slow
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
    words = [f"llm.api_base='{settings['api_base']}'", f"+llm.params={{headers:{{x{name}x:{value}}}}}", "limit=3"]
    shown = words_without_secrets(words, {"llm": settings})
    assert value not in " ".join(shown) and shown[::2] == [f"llm.api_base='{masked['api_base']}'", "limit=3"]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("DEMO_DB_PASSWORD", "pneumonia"), ("SOME_API_KEY", "covid-19-pneumonia"), ("HOSTED_VLLM_API_KEY", "emphysema")],
)
def test_a_reply_is_stored_as_written_whatever_the_environment_holds(provider, served, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    provider.reply = lambda request: value
    assert run(*served, *make_questions(1), "method=direct") and answers()["q0"]["answer"] == value


def test_a_remote_mlflow_store_is_named_and_refused_under_local_only(provider, served, monkeypatch):
    """Nothing is called."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://user:secret@store.invalid/path")
    config = compose(RunConfig, served)
    ((_, said),) = preflight(config, ["model"], tracks=True)
    assert said.endswith("replies to store.invalid.")
    config = config.changed({"local_only": True})
    with pytest.raises(UserError, match="local_only=true, but MLflow .* store.invalid.*tracking.enabled=false"):
        preflight(config, ["model"], tracks=True)
    assert preflight(config.changed({"tracking.enabled": False}), ["model"], tracks=True)[0][0] == logging.INFO


@pytest.mark.slow
def test_burned_in_text_reaches_a_remote_model_only_if_allowed(provider, served, monkeypatch):
    scan = pydicom.dcmread(Path(pydicom.__file__).parent / "data" / "test_files" / "CT_small.dcm")
    scan.BurnedInAnnotation = "YES"
    scan.save_as("scan.dcm")
    Path("questions.csv").write_text("image,question\nscan.dcm,Which organ?\n")
    words = [*served, "dataset=file", "dataset.path=questions.csv", "method=direct", "cache=false"]
    assert run(*words, "out=here") and len(provider.requests) == 1
    monkeypatch.setattr("backends.routed.engine.is_loopback", lambda address: False)
    with pytest.raises(UserError, match="scan.dcm .*model.send_burned_in=true"):
        run(*words)
    assert len(provider.requests) == 1
    assert run(*words, "model.send_burned_in=true") and provider.requests[1].images


def test_only_its_owner_can_read_the_reply_cache_also_one_of_an_earlier_release():
    def open_to_others():
        cache = ReplyCache()
        cache.put("key", {"text": "long " * 20_000})
        return [path for path in Path("cache").rglob("*") if path.stat().st_mode & 0o077]

    assert not open_to_others()
    Path("cache/replies").chmod(0o755)
    Path("cache/replies/cache.db").chmod(0o644)
    assert not open_to_others()


@pytest.mark.parametrize("error", [sqlite3.OperationalError("disk I/O error"), OSError(28, "No space left on device")])
def test_a_full_disk_is_no_reason_to_delete_the_cache(monkeypatch, error):
    monkeypatch.setattr("diskcache.Cache", mock.Mock(side_effect=error))
    with pytest.raises(UserError, match="free space") as refusal:
        ReplyCache()
    assert "Delete" not in str(refusal.value)
