"""The ways in, all through one accept."""
