"""The contract for correctors of features, and the base classes that build on it."""
