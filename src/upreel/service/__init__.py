"""The job service: a durable queue, the processes that work through it, and its HTTP interface."""
