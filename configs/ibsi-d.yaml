# IBSI's configuration D, for CT. It needs the extra `mirp`.
extractor:
  use: mirp
  params:
    new_spacing: 2
    spline_order: 1
    anti_aliasing: false
    resegmentation_sigma: 3
    base_discretisation_n_bins: 32
    glcm_spatial_method: [3d_average, 3d_volume_merge]
    glrlm_spatial_method: [3d_average, 3d_volume_merge]
