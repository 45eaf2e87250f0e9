"""The parts of `boards/build`."""
