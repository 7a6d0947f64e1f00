"""Claim, grade, build, commit."""
