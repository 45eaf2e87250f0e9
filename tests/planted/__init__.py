"""Bugs planted in a copy of the source, to show that the simulator catches them."""
