"""Previews, inspection, comparisons, estimates and the demo."""
