"""A table's folder, on a disk or in an object store, and what to say when it fails."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from deltalake.exceptions import DeltaError

from pipeline.errors import StorageError

_SPARE_BYTES = 1 << 20
_SECRET_NAME = re.compile(r"^(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|PASSWORD)", re.IGNORECASE)
_CHECK_ALL = "Check the location, its permissions and its credentials"
# A store's own answer can quote the signed request, so the usual ones are told in our words.
_CAUSES = (
    ("No space left|os error 28", "the disk is full", "Free some space"),
    ("NoSuchBucket|ContainerNotFound", "there is no such bucket", "Create it"),
    (
        "403 Forbidden|401 Unauthorized|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch",
        "the store refused the credentials",
        "Check them, and that they may list, read, write and delete there",
    ),
    (
        "error sending request|operation timed out",
        "the store does not answer",
        "Check its address and the network",
    ),
)


def is_local(url: str) -> bool:
    return "://" not in url


def delta_options(url: str) -> dict[str, str]:
    """Left alone, a store that is down is tried for minutes. The user's own variables win."""
    if is_local(url):
        return {}
    options = {"max_retries": "3", "retry_timeout": "5s", "connect_timeout": "3s"}
    options = {k: v for k, v in options.items() if k.upper() not in os.environ}
    return options | _s3_endpoint(url)


def scan_parquet(url: str, paths: pl.Series, schema: pl.Schema, **more: Any) -> pl.LazyFrame:
    if not is_local(url):
        more |= {"storage_options": _s3_endpoint(url) or None}
    whole = [f"{url}/{path}" for path in paths]
    return pl.scan_parquet(whole, schema=schema, hive_partitioning=False, glob=False, **more)


def _s3_endpoint(url: str) -> dict[str, str]:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not (endpoint and url.startswith(("s3://", "s3a://"))):
        return {}
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    plain = os.environ.get("AWS_ALLOW_HTTP", str(endpoint.startswith("http://")).lower())
    return {"aws_endpoint_url": endpoint, "aws_region": region, "aws_allow_http": plain}


class Folder:
    """Paths are relative to the table."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._local = Path(url) if is_local(url) else None

    @cached_property
    def _remote(self) -> Any:
        from deltalake.fs import DeltaStorageHandler

        return DeltaStorageHandler(self._url, delta_options(self._url))

    def data_files(self) -> set[str]:
        """Whether or not the table lists them, half-written ones too."""
        if self._local:
            found = [*self._local.glob("part-*"), *self._local.glob("*=*/part-*")]
            return {path.relative_to(self._local).as_posix() for path in found}
        from pyarrow.fs import FileSelector

        listed = self._remote.get_file_info_selector(FileSelector("", recursive=True))
        return {i.path for i in listed if i.is_file and i.base_name.startswith("part-")}

    def read(self, path: str) -> bytes:
        if self._local:
            return (self._local / path).read_bytes()
        with self._remote.open_input_file(path) as file:
            return bytes(file.read())

    def write(self, path: str, content: bytes) -> None:
        if not self._local:
            return self._upload(path, content)
        self.require_room(len(content))
        (self._local / path).parent.mkdir(exist_ok=True)
        with (self._local / path).open("xb") as file:
            file.write(content)
            file.flush()
            # What it replaces may be deleted a moment later.
            os.fsync(file.fileno())

    def _upload(self, path: str, content: bytes) -> None:
        import pyarrow as pa

        # The store's stream takes only `bytes`, which Arrow passes on only from its own buffer.
        with pa.BufferedOutputStream(self._remote.open_output_stream(path), len(content) + 1) as to:
            to.write(content)
        if self._remote.get_file_info([path])[0].size != len(content):
            raise OSError(f"the store did not take all of {path}")

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if self._local:
                (self._local / path).unlink()
            else:
                self._remote.delete_file(path)

    def require_room(self, size: int) -> None:
        """On a disk that fills under it, delta-rs prints panics and leaves files behind."""
        disk = shutil.disk_usage(self._local) if self._local else None
        if disk and disk.total and disk.free < size + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "No space left on device")


@contextmanager
def storage_errors(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (DeltaError, OSError) as error:
        raise storage_error(url, verb, error) from None


def storage_error(url: str, verb: str, error: Exception) -> StorageError:
    text = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", str(error)).split())
    text = re.sub(r"(?<=://)[^/\s]*@|\?\S+", "", text)
    for name, value in os.environ.items():
        if len(value) > 3 and _SECRET_NAME.match(name):
            text = text.replace(value, "***")
    known = ((cause, remedy) for sign, cause, remedy in _CAUSES if re.search(sign, str(error)))
    cause, remedy = next(known, (text[:300], _CHECK_ALL))
    return StorageError(
        f"Cannot {verb} the evidence at {url}: {cause}. Nothing is lost or half written. "
        f"{remedy}, then start again."
    )
