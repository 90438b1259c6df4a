"""The node's only door to radharm's core. `core.pyi` lists every name that passes through it.

Each name is imported on first use, so that `--help` and the receiver's process load only what they need.
"""

from radharm.runtime import lazy as _lazy

__getattr__, __dir__ = _lazy.names_of_stub(__name__, __file__)
