"""Real servers on loopback, for the live tests and the benchmarks. See `python -m tests.lab`."""
