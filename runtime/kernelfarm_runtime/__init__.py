"""What touches a device: the back ends, the binary cache and `Library`."""
