# The `model`, without an image.
backend: same
