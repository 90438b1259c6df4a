"""The `.rhm` file: its archive, and the fitted steps in it."""
