"""Hydra configuration. It is a package so that a wheel carries it."""
