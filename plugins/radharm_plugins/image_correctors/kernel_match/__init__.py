"""The image corrector `kernel_match`."""

from radharm_plugins.image_correctors.kernel_match.corrector import KernelMatch

__all__ = ["KernelMatch"]
