"""The release, which saved work and cached measurements are keyed on."""

__version__ = "0.2.0"
