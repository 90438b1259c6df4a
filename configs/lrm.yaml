# Hodneland et al. 2024: regress each MR sequence's features on that sequence's scan parameters.
# Change the rules to fit your series; `radharm inspect` lists their descriptions.
#   radharm run cohort/ -c lrm.yaml -o results
extractor: {use: native, params: mr-normalized}
sequences:
  T2: {match: {SeriesDescription: "*T2*"}}
  ADC: {match: {SeriesDescription: "*ADC*"}, parameters_from: HighB}
  HighB: {match: {SeriesDescription: "*DWI*"}, b_value: highest}
wide: true
# Shape is corrected too. The paper leaves it out only of its clusters and survival models.
correctors:
  # The paper's baseline is {use: zscore}.
  - use: lrm
    predictors:
      - acq_voxel_volume_mm3
      - acq_anisotropy
      - acq_tr_ms
      - acq_te_ms
      - acq_flip_angle_deg
      - acq_fov_mm3
      - acq_averages
      - acq_slice_thickness_mm
      - acq_field_strength_t
      - acq_phase_direction
      - acq_b_max
      - acq_b_count
