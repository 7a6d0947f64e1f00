"""Measuring model bundles on labelled photographs, and fitting their thresholds. Needs no torch."""
