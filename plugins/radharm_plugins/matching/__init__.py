"""The image correctors `kernel_match` and `thickness_match`, and their numerics."""
