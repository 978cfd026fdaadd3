"""The chain of filters, and the executors that run it on threads, tiles and stages."""
