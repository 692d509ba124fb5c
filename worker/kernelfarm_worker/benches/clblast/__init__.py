"""Checks and times the kernels of an installed CLBlast."""
