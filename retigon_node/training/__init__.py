"""Making model bundles. Needs the `train` extra."""
