"""The corrector `exposure`."""

from radharm_plugins.correctors.exposure.corrector import Exposure

__all__ = ["Exposure"]
