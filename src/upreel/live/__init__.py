"""Streams: a feed that may drop or jump, a ladder of models that keeps real time, and a sink."""
