"""The wording and fields of each stage. A docstring here is the `paper` prompt of its stage."""
