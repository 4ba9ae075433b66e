"""Runs any program that it is handed: questions, run folders, scores, comparisons and reports."""

from backends.moved import forwarding

__getattr__ = forwarding(__name__)
