"""The methods, and the commands that run them."""
