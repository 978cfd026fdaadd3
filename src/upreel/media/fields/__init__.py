"""Interlaced video and telecined film."""
