"""The output `dicom_sr`, and the Structured Reports that it sends."""
