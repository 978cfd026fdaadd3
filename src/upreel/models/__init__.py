"""Networks, knowing no video."""
