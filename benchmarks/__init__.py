"""Timings. docs/performance.md holds the current figures."""
