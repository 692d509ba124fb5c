"""Finds the fastest correct kernel for each matrix product on each card."""
