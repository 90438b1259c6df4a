# Exposure correction for a site without a phantom: each CT is simulated at lower exposures, and the
# correction is calibrated on those rows. docs/augment.md says what this was validated on.
#   radharm run cohort/ -c phantom-free.yaml -o results
exclude: ["*_shape_*"]
augmenters:
  - {use: poisson, fractions: [0.7, 0.5, 0.35, 0.25, 0.15], noise: textured, seed: 0}
correctors:
  # Add `reference: MAS` to choose the exposure that features move to. The default is the rows' median.
  - {use: exposure, subject: source_row}
evaluate: {batch: [acq_exposure_mas]}
