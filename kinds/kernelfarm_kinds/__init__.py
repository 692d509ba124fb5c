"""What can be tuned, and its file formats. No device, database or network."""
