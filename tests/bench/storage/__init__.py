"""What pipit costs a card, and how it starts on a full one. Run it as `tests/run bench-storage`."""
