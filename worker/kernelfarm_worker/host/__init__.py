"""The host's loop: it finds devices, claims batches and reports on them."""
