"""Tiles, stages, and the planner that chooses among them."""
