"""A run: its plan, its execution and its folder."""
