"""Prompt compilation with the optimisers of DSPy."""
