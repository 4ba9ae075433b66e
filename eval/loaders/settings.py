"""The `dataset` settings. The files in conf/dataset explain each."""

import os
from typing import Any

from pydantic import BaseModel, field_validator

from backends.validation import Name, Switch, Text

Columns = dict[str, Text | list[Text] | None]
"""The file's own heading for each of our columns. A list names several, and an empty list says that there is none."""


class DatasetConfig(BaseModel, frozen=True, extra="allow"):
    name: str
    path: Text | None = None
    root: Text | None = None
    hub: Name | None = None
    split: Name | None = None
    images: Text | None = None
    sheet: Text | None = None
    encoding: Name | None = None
    columns: Columns = {}
    version: Name | None = None
    language: Name = "en"
    cluster: Text | None = None
    skip_missing: Switch = False
    answer_type: Name = "all"
    swap_images: Switch = False
    shuffle_options: Switch = False

    @field_validator("path", "root", "hub", "images", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
