"""What an application multiplies, and how often: read from its logs, and tuned where it spends its time."""
