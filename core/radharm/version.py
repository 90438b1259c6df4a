"""The version of radharm."""

__version__ = "0.1.0"
