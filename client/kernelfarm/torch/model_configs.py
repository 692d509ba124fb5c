"""Reads a transformers model's config, and keeps transformers from fetching or running anything that it names."""

import json
import re
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import transformers

_KEYS_THAT_NAME_CODE = re.compile("auto_map|(attn|experts)_implementation")


def read_config(name: str) -> Any:
    """`name` is a config's file, a model's folder or its name on the hub."""
    path = name if Path(name).is_file() else transformers.utils.cached_file(name, "config.json")
    if path is None:
        raise FileNotFoundError("it has no config.json")
    # Each part of a multimodal model has a config of its own, so the keys go at every depth.
    values = json.loads(Path(path).read_bytes(), object_hook=_without_code)
    with TemporaryDirectory() as folder, offline():
        # Only the reader of files knows all of transformers' spellings, such as that of infinity.
        Path(folder, "config.json").write_text(json.dumps(values))
        try:
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:
            raise ValueError(str(error).replace(folder, name)) from None


def offline() -> AbstractContextManager[object]:
    """Some models ask the hub for a backbone as they are built, and others for CUDA kernels."""
    return patch("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def _without_code(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not _KEYS_THAT_NAME_CODE.search(key)}
