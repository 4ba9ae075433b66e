"""The settings of conf/serve.yaml."""

from typing import Annotated, ClassVar

from pydantic import Field

from backends.validation import Name, Text, Whole
from eval.config import Config


class ServeConfig(Config, frozen=True):
    yaml: ClassVar[str] = "serve"

    host: Name
    port: Annotated[Whole, Field(le=65535)]
    threshold: float | Text | None
