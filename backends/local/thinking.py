"""The tags with which models set their thinking, or their answer, apart from the rest of a reply."""

import re

CLOSING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<unused94>": "<unused95>",  # MedGemma
    "<|channel>": "<channel|>",  # Gemma 4
    "<|channel|>": "<|channel|>final<|message|>",  # gpt-oss
    "[THINK]": "[/THINK]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<seed:think>": "</seed:think>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
"""What ends thinking, by what opens it."""
_AROUND_ANSWERS = ("<answer>", "</answer>", "<|begin_of_box|>", "<|end_of_box|>", "<|message|>")
TAGS = frozenset((*CLOSING, *CLOSING.values(), *_AROUND_ANSWERS))
"""These stay in a reply's text even where they are special tokens. Without them, thinking reads as the answer."""

_LEFT_OPEN = re.compile(rf"({'|'.join(map(re.escape, CLOSING))})(?:thought)?\s*\Z")


def left_open(prompt: str) -> tuple[str, str] | None:
    """If the chat template ends by opening a thinking block: those words, and the tag that will close it."""
    found = _LEFT_OPEN.search(prompt)
    return (found[0], CLOSING[found[1]]) if found else None


def is_over(prompt: str) -> bool:
    """Whether the chat template ends with an empty thinking block, which is how thinking is switched off."""
    return prompt.rstrip().endswith(tuple(CLOSING.values()))
