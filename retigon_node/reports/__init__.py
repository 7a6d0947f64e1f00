"""Findings as DICOM objects. Pure functions."""
