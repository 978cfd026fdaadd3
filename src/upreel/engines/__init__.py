"""Engines run layers over planes."""
