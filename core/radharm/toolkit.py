"""What plugins may build on, beside the classes in `radharm` itself.

The built-in plugins import nothing else from radharm. The manual's page "Write a plugin" lists these names
by task. They stand in `toolkit.pyi`, and each is imported on first use, so that an extractor does not load
what correctors need.
"""

from radharm.runtime import lazy as _lazy

__getattr__, __dir__ = _lazy.names_of_stub(__name__, __file__)
