"""The `dataset` settings. The files in conf/dataset explain each."""

from typing import Literal

from pydantic import BaseModel

from backends.validation import Name, Switch, Text

Columns = dict[str, Text | list[Text] | None]
"""The file's own heading for each of our columns. A list names several, and an empty list says that there is none."""


class FileConfig(BaseModel, frozen=True, extra="forbid"):
    """How to read a user's file."""

    path: Text | None = None
    images: Text | None = None
    sheet: Text | None = None
    encoding: Name | None = None
    columns: Columns = {}
    skip_missing: Switch = False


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

    @property
    def is_public(self) -> bool:
        """Whether it is a benchmark or the demo, and not the user's own data."""
        return self.name not in ("file", "labels")
