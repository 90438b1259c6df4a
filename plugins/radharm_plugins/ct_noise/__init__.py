"""The noise model of `noise_match` and `poisson`: a CT's noise by place and direction, and changing it."""
