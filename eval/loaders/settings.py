"""The `dataset` settings. The files in conf/dataset explain each."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from backends.validation import Name, Switch, Text

Columns = dict[str, Text | list[Text] | None]
"""The file's own heading for each of our columns. A list names several, and an empty list says that there is none."""
_SPELLINGS = {"yes": "true 1 positive present", "no": "false 0 negative absent", "skip": "exclude drop ignore"}
_MEANINGS = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
LabelRule = Annotated[Literal["yes", "no", "skip"], BeforeValidator(lambda own: _MEANINGS.get(str(own).lower(), own))]
"""What an uncertain or a blank label means."""
Headings = Annotated[
    list[Text],
    BeforeValidator(lambda own: [name.strip() for name in own.strip("[]").split(",")] if isinstance(own, str) else own),
]
"""A list, which arrives as one text where Hydra cannot parse a heading."""


class FileConfig(BaseModel, frozen=True, extra="forbid"):
    """How to read a user's file."""

    path: Text | None = None
    images: Text | None = None
    sheet: Text | None = None
    encoding: Name | None = None
    columns: Columns = {}
    skip_missing: Switch = False
    skip_unusable: Switch = False


class DatasetConfig(FileConfig, frozen=True):
    name: str
    root: Text | None = None
    hub: Name | None = None
    split: Literal["paper", "test", "validation", "train"] | None = None
    version: Name | None = None
    language: Literal["en", "zh"] = "en"
    expert: Text | None = None
    cluster: Text | None = None
    answer_type: Literal["all", "open", "closed"] = "all"
    swap_images: Switch = False
    shuffle_options: Switch = False
    findings: Headings | None = None
    question: Text | None = None
    questions: dict[str, Text] = {}
    classes: dict[str, Headings] = {}
    uncertain: LabelRule | None = None
    blank: LabelRule | None = None

    @property
    def is_public(self) -> bool:
        """Whether it is a benchmark or the demo, and not the user's own data."""
        return self.name not in ("file", "labels")
