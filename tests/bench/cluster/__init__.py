"""How fast a cluster heals, and how large it can be. Run it as `tests/run bench-cluster`."""
