"""Take the scanner out of radiomic features, and show whether that worked.

Work with `extract`, `fit`, `apply`, `adopt`, `audit`, `compare` and `run`. To write a plugin, subclass
`Corrector`, `Extractor`, `ImageAugmenter`, `TableAugmenter`, `Segmenter` or `Output`, and see
`radharm.toolkit` and `radharm.testing`.

The public names stand in `__init__.pyi`, and each is imported on first use.
"""

from radharm.runtime import lazy as _lazy

__getattr__, __dir__ = _lazy.names_of_stub(__name__, __file__)
