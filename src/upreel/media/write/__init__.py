"""Encoding, muxing and verifying outputs."""
