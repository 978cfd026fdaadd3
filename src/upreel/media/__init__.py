"""Reads and writes video. Nothing here depends on models."""
