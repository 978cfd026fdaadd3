"""Video, knowing no networks."""
