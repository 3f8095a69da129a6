"""Files and Delta tables in object storage, with the credentials that each cloud's SDK finds."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from pipeline.errors import InputError, UnreachableError
from producers.readers.sources import DELTA_LOG, Source, is_no_export

_SCHEMES = ("s3", "s3a", "abfss", "abfs", "gs")
_WILD = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}


def find_remote(url: str) -> list[Source]:
    """The sources at a URL that names an object, a prefix, or a pattern with `*`."""
    parts = urlsplit(url)
    if parts.scheme not in _SCHEMES:
        raise InputError(
            f"{parts.scheme}:// addresses cannot be read. "
            "Use s3://, abfss:// or gs://, or download the file first."
        )
    if parts.password or parts.query:
        raise InputError(
            f"A {parts.scheme}:// address must hold no password and no query, because reports "
            "show it. Put credentials, region and endpoint in the cloud's environment variables."
        )
    root = f"{parts.scheme}://{parts.netloc}"
    try:
        store, bucket = connect(root)
        return list(find_in_store(store, bucket, root, url[len(root) :].strip("/")))
    except (OSError, pa.ArrowException) as error:
        raise UnreachableError(
            f"{url}: cannot be listed: {error}. Check the address and your credentials."
        ) from error


def find_in_store(store: Any, bucket: str, root: str, key: str) -> Iterator[Source]:
    """The sources under `key`, named from `root`. `bucket` is the store's own path for `root`."""

    def source(info: Any) -> Source:
        name = root + info.path[len(bucket) :]
        return Source(name, info.size, partial(store.open_input_file, info.path))

    fixed = key.partition("*")[0].rpartition("/")[0] if "*" in key else key
    base = f"{bucket}/{fixed}".rstrip("/")
    top = store.get_file_info(base)
    if top.type == fs.FileType.NotFound:
        raise InputError(f"{root}/{key}: no such object or folder. Check the address.")
    if top.is_file:
        yield source(top)
        return
    files = [i for i in store.get_file_info(fs.FileSelector(base, recursive=True)) if i.is_file]
    wanted = _pattern(f"{bucket}/{key}".rstrip("/"))
    log = f"/{DELTA_LOG}/"
    tables = {i.path.partition(log)[0]: 0 for i in files if log in i.path and wanted.match(i.path)}
    for info in files:
        found_parts = PurePosixPath(info.path[len(base) :]).parts
        if not wanted.match(info.path) or any(map(is_no_export, found_parts)):
            continue
        table = next((name for name in tables if info.path.startswith(f"{name}/")), None)
        if table is None:
            yield source(info)
        else:
            tables[table] += info.size
    yield from (Source(root + name[len(bucket) :], size) for name, size in tables.items())


def connect(root: str) -> tuple[Any, str]:
    scheme, _, bucket = root.partition("://")
    if scheme not in ("s3", "s3a"):
        store, path = fs.FileSystem.from_uri(f"{root}/")
        return store, path.rstrip("/")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint:
        return fs.FileSystem.from_uri(f"s3://{bucket}")[0], bucket
    # `from_uri` would ask Amazon for the region of a bucket that is not Amazon's.
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return fs.S3FileSystem(endpoint_override=endpoint, region=region), bucket


def _pattern(path: str) -> re.Pattern[str]:
    """Matches what the path names, and everything below it."""
    pieces = re.split(r"(\*\*/|\*\*|\*)", path)
    return re.compile("".join(_WILD.get(piece) or re.escape(piece) for piece in pieces) + "(/|$)")
