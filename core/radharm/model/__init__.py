"""The fitted model, its groups, its scope and its file."""

from radharm.model.model import Model, apply, load_model

__all__ = ["Model", "apply", "load_model"]
