"""A DICOM node that screens fundus photographs for glaucoma."""

__version__ = "0.1.0"
