"""Locating, scanning and decoding sources."""
