"""The methods, and the commands that run them."""

from backends.moved import forwarding

__getattr__ = forwarding(__name__)
