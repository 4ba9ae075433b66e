"""Solved cases: an archive of them, and the methods that consult it."""
