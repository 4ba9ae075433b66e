"""Hosted and served models, through LiteLLM."""

from backends.moved import forwarding

__getattr__ = forwarding(__name__)
