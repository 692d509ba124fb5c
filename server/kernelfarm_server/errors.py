"""Why the server turns a well-formed request down."""


class NotFound(Exception):
    pass


class Forbidden(Exception):
    pass


class Conflict(Exception):
    """The request does not fit the state that things are in."""


class VersionMismatch(Exception):
    pass


class SchemaMismatch(Exception):
    """The database was set up by another version of kernelfarm."""
