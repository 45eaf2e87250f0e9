"""pipit as a service: its settings files, what it tells systemd, its packages and its image."""
