"""Reads the KERNELFARM_* settings of a host, and puts their mistakes into a command's terms."""

from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError

from kernelfarm_server.settings import Settings
from kernelfarm_shared.errors import InputError


def read_settings(data: Path | None = None) -> Settings:
    try:
        return Settings() if data is None else Settings(data=data)
    except ValidationError as error:
        mistakes = (f"KERNELFARM_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        raise InputError(*mistakes) from None


def checked_broker_url(settings: Settings) -> str | None:
    """Returns the broker's URL if it is Redis's. Celery would take any other text for an AMQP host, and hang."""
    if settings.broker_url is None:
        return None
    try:
        url = urlsplit(settings.broker_url)
        if url.scheme in ("redis", "rediss") and url.hostname and url.port != 0:
            return settings.broker_url
    except ValueError:
        pass
    # The value is left out, because it holds a password.
    raise InputError(
        "KERNELFARM_BROKER_URL must be like redis://:PASSWORD@HOST:6379/0, or unset to do without a broker"
    )
