"""The steps that a picture goes through. chain.py puts them in order."""
