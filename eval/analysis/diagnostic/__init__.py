"""Diagnostic accuracy for each finding. docs/diagnostic.md states the methods."""
