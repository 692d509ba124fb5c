"""A form's files, saved where another process can read them."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import Depends
from starlette.datastructures import UploadFile

from kernelfarm_server.dashboard.sessions import OwnForm


@dataclass(frozen=True)
class Upload:
    field: str
    # As the browser gave it. It is never used as a path.
    name: str
    path: Path


def _saved(form: OwnForm) -> Iterator[list[Upload]]:
    with TemporaryDirectory() as folder:
        uploads: list[Upload] = []
        for field, each in form.multi_items():
            if isinstance(each, UploadFile) and each.filename:
                uploads.append(upload := Upload(field, each.filename, Path(folder, str(len(uploads)))))
                with upload.path.open("wb") as copy:
                    shutil.copyfileobj(each.file, copy)
        yield uploads


Uploads = Annotated[list[Upload], Depends(_saved)]
