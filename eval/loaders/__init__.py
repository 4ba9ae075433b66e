"""Readers of benchmarks and of question files."""
