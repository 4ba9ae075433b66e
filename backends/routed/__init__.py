"""Hosted and served models, through LiteLLM."""
