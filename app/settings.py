"""The settings of the service."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationInfo, field_validator
from pydantic.types import ByteSize, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from fm_core.errors import OptionError
from fm_core.storage.paths import home_folder, local_path

_SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://.*")
_PATH_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)*", re.ASCII)


class Settings(BaseSettings):
    """Each setting is read from the variable FM_<NAME>. docs/operations.md describes them all."""

    model_config = SettingsConfigDict(
        env_prefix="FM_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: PositiveInt = 1
    drain_seconds: PositiveInt = 30
    access_log: bool = True
    root_path: str = ""
    keep_alive_seconds: PositiveInt = 75
    client_timeout: PositiveFloat = 10.0
    request_timeout: PositiveFloat = 60.0
    max_wait_seconds: PositiveFloat = 1.0

    home: Path = Field(default_factory=home_folder)
    data_dir: Path = Field(default_factory=lambda given: given["home"] / "data")
    cluster: str | None = None
    keep_versions: PositiveInt | None = None
    job_timeout: PositiveFloat = 600.0
    job_niceness: int = Field(default=19, ge=0, le=19)

    admin_key: SecretStr | None = None
    api_key: SecretStr | None = None

    max_body_bytes: ByteSize = ByteSize(32 << 20)
    max_train_body_bytes: ByteSize = ByteSize(128 << 20)
    max_upload_bytes: ByteSize = ByteSize(16 << 30)
    max_response_bytes: ByteSize = ByteSize(128 << 20)
    max_pending_bytes: ByteSize = ByteSize(96 << 20)
    max_connections: PositiveInt = 4096
    max_rows: PositiveInt = 100_000
    max_fields: PositiveInt = 10_000
    max_value_length: PositiveInt = 10_000
    max_errors: PositiveInt = 20
    max_listed_values: int = Field(default=48, ge=0)
    max_listed_unknown: PositiveInt = 1000
    max_loaded_versions: PositiveInt = 8
    max_queued_jobs: PositiveInt = 100
    max_kept_jobs: PositiveInt = 10_000
    max_attempts: PositiveInt = 3

    @field_validator("home", "data_dir")
    @classmethod
    def _require_local_path(cls, path: Path, setting: ValidationInfo) -> Path:
        return local_path(path, f"FM_{setting.field_name}".upper()).absolute()

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: Any) -> Any:
        """For a Service named `fm`, Kubernetes sets FM_PORT=tcp://ADDRESS:PORT in every pod."""
        return cls.model_fields["port"].default if _SERVICE_LINK.fullmatch(str(port)) else port

    @field_validator("root_path")
    @classmethod
    def _normalize_prefix(cls, given: str) -> str:
        prefix = f"/{given.strip('/')}".rstrip("/")
        if not _PATH_PREFIX.fullmatch(prefix):
            raise OptionError("FM_ROOT_PATH must be a path such as /fm: letters, digits and _.~-/")
        return prefix

    @field_validator("admin_key", "api_key")
    @classmethod
    def _strip_key(cls, key: SecretStr | None, setting: ValidationInfo) -> SecretStr | None:
        """Strip the newline that a key from a file often ends in, and refuse a blank key.

        An empty variable usually counts as unset. An empty FM_API_KEY is refused instead, because a
        lost secret must not open scoring to everyone.
        """
        variable = f"FM_{setting.field_name}".upper()
        if key is None and not (variable == "FM_API_KEY" and os.environ.get(variable) == ""):
            return None
        if not (key and (text := key.get_secret_value().strip())):
            raise OptionError(f"{variable} is blank. Set a key, or unset the variable.")
        return SecretStr(text)
