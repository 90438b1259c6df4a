# IBSI's configuration C, for CT. It needs the extra `mirp`.
extractor:
  use: mirp
  params:
    new_spacing: 2
    spline_order: 1
    anti_aliasing: false
    resegmentation_intensity_range: [-1000, 400]
    base_discretisation_bin_width: 25
    ivh_discretisation_method: fixed_bin_size
    ivh_discretisation_bin_width: 2.5
    glcm_spatial_method: [3d_average, 3d_volume_merge]
    glrlm_spatial_method: [3d_average, 3d_volume_merge]
