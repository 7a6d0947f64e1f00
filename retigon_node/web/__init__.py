"""The pages, STOW-RS, health and metrics."""
