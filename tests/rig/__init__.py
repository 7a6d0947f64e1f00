"""Real peers and a real node on loopback, for the tests and the benchmarks."""
