"""Image files: NIfTI, NRRD and MetaImage."""
