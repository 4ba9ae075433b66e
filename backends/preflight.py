"""Moved."""

from eval.preflight import announce as announce
from eval.preflight import preflight as preflight
