"""Keeps a process that handles a user's kernel from the rest of the host. docs/security.md has the limits."""
