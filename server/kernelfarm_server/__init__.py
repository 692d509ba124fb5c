"""The API, the store, scheduling, search and exports."""
