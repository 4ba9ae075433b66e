"""The benchmark's settings. conf/bench.yaml explains each."""

from typing import ClassVar

from backends.validation import Amount, Count, Switch, Text, Whole
from eval.config import RunConfig


class BenchConfig(RunConfig, frozen=True):
    yaml: ClassVar[str] = "bench"

    baseline_limit: Whole
    padded: list[Count]
    padded_limit: Count | None
    gguf: list[str]
    gguf_limit: Count | None
    llama_server: Text
    views: Count
    slots: Count
    whole: Switch
    bare: Switch
    latency: Amount | None
    repeat_to: Count | None
