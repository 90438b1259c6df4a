"""The sections of the config that need no plugin, and the types that options are declared with."""
