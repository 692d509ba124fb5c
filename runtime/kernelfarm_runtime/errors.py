"""What a back end or a Library says about its device."""


class DeviceError(RuntimeError):
    """There is no device, or it cannot run the library's kernels."""


class DeviceWarning(UserWarning):
    """The results are correct, but the speed may not be what the farm measured."""


class BuildError(Exception):
    """A kernel does not compile or load. The text is the compiler's log."""
