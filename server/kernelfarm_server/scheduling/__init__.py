"""Turns jobs into batches, and measurements into winners. What it holds in memory it can rebuild from the store."""
