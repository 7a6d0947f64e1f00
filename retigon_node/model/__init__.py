"""Pixels in, a finding out. Knows nothing of DICOM or SQL."""
