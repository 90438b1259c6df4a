# One harmonized row for each patient, from a CT, an MR and a PET that may lie in different studies.
# Change the rules and ROI names to fit your series; `radharm inspect` lists them.
#   radharm run cohort/ -c ct-mr-pet.yaml -o results
roi_names: {GTV: ["GTV_Mass*", "gtv-1"]}
rois: [GTV]
sequences:
  CT: {match: {Modality: CT}, extractor: {params: ct-1mm-50hu}}
  MR: {match: {Modality: MR}, extractor: {params: mr-normalized}}
  PET: {match: {Modality: PT}}
wide: patient
exclude: ["*_shape_*", "*_pet_MetabolicVolume"]
# Each sequence is fitted by itself, on those of these columns that it has.
correctors:
  - {use: combat, batch: [acq_model, acq_kernel, acq_field_strength_t, acq_reconstruction]}
