"""A fitted chain of correctors, and its file."""

from radharm.model.api import apply, load_model
from radharm.model.chain import Model

__all__ = ["Model", "apply", "load_model"]
