"""TLS, logins, ACLs and limits."""
