"""Turns laps on a device into samples, times and the standings of a race."""
