"""What a release promises, as plain data. In a checkout of a release, `python -m tests.released FOLDER` records it."""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from backends.budget import Budget
from backends.calls import Call, Picture, Slot, Turn
from backends.roles import open_model
from eval.records import flattened
from eval.runs.plan import Plan
from eval.settings import CONF, compose
from programs.build import recipe_of
from tests.commands import ROOT, answers, run
from tests.fakes import Provider

ADDRESS = "http://127.0.0.1:8000/v1"
"""Keys and folder names cover the server's address, so it is fixed. `redirected` sends the calls elsewhere."""
ROUTED = [
    word.format(role, ADDRESS)
    for role in ("model", "llm")
    for word in ("{}=api", "{0}.name=hosted_vllm/{0}", "{}.api_base={}")
]
QUESTIONS = ["dataset=file", "dataset.path=questions.csv"]
COMMANDS = [
    "",
    "model=llava llm=gpt35",
    "model=qwen_vl_max llm=deepseek prompts=concise seed=3",
    "model=deepseek_vl llm=glm4 image.window=lung image.frame=2 image.max_side=512",
    "model=smolvlm_tiny llm=same dataset.swap_images=true image.window=[40,400]",
    "llm=qwen2 +llm.params.top_p=1 llm.max_tokens.guide=9 model.revision=main",
    "method=mccot_adaptive method.threshold=1 llm=smollm_small",
    "dataset=file dataset.path=questions.csv prompts=file prompts.path=prompts.json",
]
CALLS = [
    Call((Turn("user", "What?"),), 8),
    Call((Turn("system", "Be brief."), Turn("user", "肝?", (Picture("bm8="),))), 9, 0.7, 3, wants_confidence=True),
    Call((Turn("user", "What?"),), 8, form=(Slot("a", "A", "optional", 4, lead="So", ranking="Of", shortlist=0.1),)),
    Call(
        (Turn("user", "What?"),), 8, form=(Slot("a", "A", "choice", choices=("Yes", "No")), Slot("b", "B", "list", 3))
    ),
]


@contextmanager
def redirected(provider):
    import litellm

    send = litellm.completion
    with mock.patch("litellm.completion", lambda **call: send(**{**call, "api_base": provider.address})):
        yield


def setting_names(command):
    config, *words = command.split()
    return sorted(flattened(compose(config, words)))


def default_folder(command):
    settings = compose("run", command.split())
    return Plan(settings, recipe_of(settings)).folder.path.name


def cache_keys(local_identity):
    engine = open_model("llm", compose("run", ROUTED)["llm"], None, Budget()).engine
    routed = [engine._key(call) for call in CALLS]
    engine.identity = local_identity
    return routed + [engine._key(call) for call in CALLS]


def prompts_sent(method):
    assert run(*ROUTED, *QUESTIONS, "limit=1", f"method={method}", f"out={method}")
    return [step["prompt"] for record in answers(method).values() for step in record["steps"]]


def record(folder):
    from backends.local.engine import LocalEngine, LocalSettings

    methods = sorted(file.stem for file in (CONF / "method").iterdir())
    groups = ("model", "llm", "judge", "dataset", "executor", "prompts")
    choices = [f"run {group}={file.stem}" for group in groups for file in sorted((CONF / group).iterdir())]
    choices += ["ask", "bench", "score", *(f"optimize optimizer={name}" for name in ("gepa", "mipro", "bootstrap"))]
    local = LocalEngine(LocalSettings("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32"), None, Budget()).identity
    with tempfile.TemporaryDirectory() as scratch, redirected(Provider()):
        shutil.copytree(ROOT / "tests" / "fixtures" / "v1", scratch, dirs_exist_ok=True)
        os.chdir(scratch)
        os.environ["MCCOT_CACHE"] = scratch
        promised = {
            "settings": sorted({name for choice in choices for name in setting_names(choice)}),
            "choices": choices,
            "folders": {own: default_folder(own) for own in [*COMMANDS, *(f"method={name}" for name in methods)]},
            "local_identity": local,
            "keys": cache_keys(local),
            "prompts": {method: prompts_sent(method) for method in methods},
        }
        (folder / "replies").mkdir(parents=True)
        with sqlite3.connect("replies/cache.db") as store:
            store.execute("VACUUM INTO ?", [str(folder / "replies" / "cache.db")])
    (folder / "promised.json").write_text(json.dumps(promised, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
