"""The shipped hosted settings, their keys, and finding a dead model before weights load."""

import logging
import os
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
import yaml

from backends.budget import Budget
from backends.errors import StopRun, UserError
from backends.roles import open_model
from backends.routed.capabilities import CURRENT, listing
from eval.config import RunConfig
from eval.preflight import preflight
from eval.settings import CONF, compose
from tests.commands import make_questions, run
from tests.fakes import Failure
from tests.gateways import CALL, engine_at, gateway

PAPERS = ("deepseek", "gpt35", "qwen2", "qwen_vl", "qwen_vl_max")
SERVED = ("llamacpp", "ollama")
RETIRED = Failure(404, "The model `gpt-3.5-turbo` has been deprecated", "model_not_found")


def shipped():
    for file in (file for group in ("model", "llm", "judge") for file in sorted((CONF / group).glob("*.yaml"))):
        config = yaml.safe_load(file.read_text())
        if {"/backend/routed@_here_", "deepseek"} & set(map(str, config.get("defaults", ()))) and config.get("name"):
            yield file.parent.name, file.stem, config["name"]


@pytest.mark.parametrize(("group", "option", "name"), [own for own in shipped() if own[1] not in PAPERS + SERVED])
def test_shipped_models_are_in_litellms_list_and_have_not_ended(group, option, name):
    listed = listing(name)
    lives = listed.get("deprecation_date", "9999") > date.today().isoformat()
    assert listed.get("mode") == "chat" and lives, f"Choose a current model for {option}"
    assert listed.get("supports_vision") or group != "model"
    assert CURRENT.get(option, name) == name


@pytest.mark.parametrize("option", CURRENT)
def test_current_settings_are_greedy_through_a_gateway_and_in_their_own_protocol(monkeypatch, option):
    monkeypatch.setenv(f"{option.upper()}_API_KEY", "key-for-the-test")
    with gateway() as server:
        words = [
            word for role in ("model", "llm") for word in (f"{role}={option}", f"{role}.api_base={server.address}")
        ]
        settings = compose(RunConfig, words)
        assert settings.model == settings.llm
        replies = [open_model("llm", settings.llm, None, Budget()).engine.reply(CALL)]
        monkeypatch.setenv(f"{option.upper()}_API_BASE", server.root)
        engine = open_model("llm", replace(settings.llm, api_base=None), None, Budget()).engine
        assert engine.route.address == server.root
        replies.append(engine.reply(CALL))
    through, own = server.requests
    assert (through.path, through.headers["Authorization"]) == ("/v1/chat/completions", "Bearer key-for-the-test")
    assert through.body["model"] == CURRENT[option].partition("/")[2] and through.body["temperature"] == 0
    assert own.path.endswith({"anthropic": "/v1/messages", "gemini": ":generateContent"}.get(option, "/completions"))
    assert own.body.get("generationConfig", own.body)["temperature"] == 0
    assert all(reply.text == "Liver" and reply.cost > 0 and not reply.sampled for reply in replies)
    assert {reply.model for reply in replies} <= {"m", "loopback"}


@pytest.mark.parametrize(
    ("variable", "header", "sent"),
    [
        ("AZURE_API_KEY", "api-key", "key-for-the-test"),
        ("AZURE_OPENAI_API_KEY", "api-key", "key-for-the-test"),
        ("AZURE_AD_TOKEN", "Authorization", "Bearer key-for-the-test"),
    ],
)
def test_azure_is_sent_the_key_in_the_environment(monkeypatch, variable, header, sent):
    monkeypatch.setenv(variable, "key-for-the-test")
    with gateway() as server:
        engine = engine_at(server.root, "azure/my-deployment", always_needs_key=True)
        engine.check()
        engine.reply(CALL)
    assert server.requests[0].headers[header] == sent


@pytest.fixture
def local_and_gpt35(provider, monkeypatch):
    """A local model whose weights cannot load, so that any other error came first."""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-test")
    Path("weightless").mkdir()
    Path("weightless/config.json").write_text("{}")
    local = ["model=hf", "model.name=weightless", "model.dtype=float32"]
    return [*local, "llm=gpt35", f"llm.api_base={provider.address}", "llm.backoff=0", *make_questions()]


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [(RETIRED, "llm=openai"), (Failure(401, "Incorrect API key"), "OPENAI_API_KEY"), (Failure(503), "not answering")],
)
@pytest.mark.slow
def test_a_dead_model_or_key_is_found_before_weights_load(provider, local_and_gpt35, failure, remedy):
    provider.reply = lambda request: failure
    with pytest.raises(StopRun, match=remedy):
        run(*local_and_gpt35, "llm.retries=0")
    assert len(provider.requests) == 1


@pytest.mark.slow
def test_so_is_a_judges(provider, local_and_gpt35):
    provider.reply = lambda request: Failure(401) if request.model == "judge" else None
    with pytest.raises(StopRun, match="key for hosted_vllm/judge"):
        run(*local_and_gpt35, *provider.plays("judge"))


@pytest.mark.slow
def test_a_live_model_is_tried_once_and_then_weights_load(provider, local_and_gpt35):
    with pytest.raises(StopRun, match="could not be loaded"):
        run(*local_and_gpt35)
    (request,) = provider.requests
    assert not request.images and "number" not in request.prompt


def test_a_dead_model_is_found_before_a_download_unless_there_is_no_work(provider, local_and_gpt35):
    provider.reply = lambda request: RETIRED
    settings = compose(RunConfig, [*local_and_gpt35, "model.name=nobody/not-downloaded"])
    preflight(settings, ["model", "llm"], has_work=lambda: False)
    notices = preflight(settings, ["llm"])
    assert not provider.requests
    assert any(level == logging.WARNING and "2026-10-23" in text and "llm=openai" in text for level, text in notices)
    with pytest.raises(StopRun, match="llm=openai"):
        preflight(settings, ["model", "llm"])


def test_nobody_is_sent_to_get_a_key_for_a_retired_model_unwarned(provider):
    assert "OPENAI_API_KEY" not in os.environ
    with pytest.raises(UserError, match="export OPENAI_API_KEY.*llm=openai"):
        engine_at(provider.address, "openai/gpt-3.5-turbo", always_needs_key=True).check()


@pytest.mark.parametrize("role", ["llm", "judge"])
def test_an_ended_setting_keeps_its_model_and_names_its_successor(role):
    old, new = (getattr(compose(RunConfig, [f"{role}={option}"]), role) for option in ("deepseek", "deepseek_flash"))
    assert new == replace(old, name="deepseek/deepseek-flash")
    assert f"{role}=deepseek_flash" in open_model(role, old, None, Budget()).engine.end_notice
