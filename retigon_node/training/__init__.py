"""Making and measuring model bundles."""
