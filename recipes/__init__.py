"""Makes the built-in models. See `python -m recipes --help`."""
