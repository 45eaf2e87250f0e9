"""Sites of identical cards."""
