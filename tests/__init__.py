"""The tests. As a regular package, it wins over any `tests` that a dependency installs."""
