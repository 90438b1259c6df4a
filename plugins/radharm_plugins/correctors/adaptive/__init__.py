"""The corrector `adaptive`."""

from radharm_plugins.correctors.adaptive.corrector import Adaptive

__all__ = ["Adaptive"]
