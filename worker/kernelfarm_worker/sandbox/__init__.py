"""The child process in which kernels run, and the handle that guards it."""
