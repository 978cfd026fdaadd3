"""Engines run a program's layers on a CPU or a GPU. registry.py lists them."""
