"""DICOM files: their headers, their pixels, and the volumes that they form."""
