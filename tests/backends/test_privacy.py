"""Keys stay out of everything, and nothing but the configured endpoints is contacted."""

import logging
from pathlib import Path

import pytest

from backends.errors import UserError
from backends.preflight import preflight
from eval.settings import compose
from tests.commands import finish, make_questions, start
from tests.fakes import Failure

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
