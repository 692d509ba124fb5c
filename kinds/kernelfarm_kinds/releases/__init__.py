"""A library as data: its tables, its archive, and the choice of a kernel for a call. None of it needs a device."""
