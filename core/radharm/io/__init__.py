"""Reading and writing files: DICOM, image files, masks and tables."""
