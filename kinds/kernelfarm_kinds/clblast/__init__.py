"""The kernels of an installed CLBlast: their spaces, and the files that carry their parameters."""
