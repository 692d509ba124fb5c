"""One bench for each kind: its buffers, its checks and its baseline."""
