"""What the client raises, apart from InputError."""


class FarmError(Exception):
    """The farm is out of reach, said no, or failed at the work. `status` is its HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
