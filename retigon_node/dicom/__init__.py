"""Headers, pixels and associations."""
