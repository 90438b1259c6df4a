"""The plan for a cohort of images: its series, its ROIs, and one target protocol for each modality."""

from radharm.planning.images.proposal import plan_images

__all__ = ["plan_images"]
