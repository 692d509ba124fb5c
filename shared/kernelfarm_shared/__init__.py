"""What the server and the workers agree on. No database, network or device."""
