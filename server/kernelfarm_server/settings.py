"""The KERNELFARM_* settings of a server."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELFARM_", env_ignore_empty=True)

    data: Path = Field(default_factory=lambda: user_data_path("kernelfarm"))
    database_url: str | None = None
    broker_url: str | None = None
    lease_seconds: float = Field(default=30, ge=1, le=86400)

    @property
    def names_data(self) -> bool:
        """Returns whether the user chose the data folder. The default one is in a home that hosts may share."""
        return "data" in self.model_fields_set
