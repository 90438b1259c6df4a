"""The corrector `combat`."""

from radharm_plugins.correctors.combat.corrector import ComBat

__all__ = ["ComBat"]
