"""Local transformers models. Apart from `engine.py`, this package needs only torch and transformers."""
