"""The version of radharm."""

__version__ = "0.2.0"
