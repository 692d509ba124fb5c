"""The commands. Each parses its options, calls the client, the server or the worker, and prints."""
