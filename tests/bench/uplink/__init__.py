"""The uplink beside MirrorMaker 2: a large backlog, a long link, a cap, and small readings."""
