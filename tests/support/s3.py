"""A real S3-compatible server on loopback: SeaweedFS. Import both fixtures to use `s3_url`.

The first commit to a new server waits until it has been up for about 15 seconds.
"""

import json
import os
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from pyarrow import fs

from tests.support.programs import NO_S3, find_weed

KEY, SECRET = "test-key-id", "test-secret-value"
_PORTS = [f"{p}.port{k}" for p in ("master", "volume", "filer", "s3") for k in ("", ".grpc")]


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def aim_at(monkeypatch, endpoint):
    """With keys and an endpoint given, no client looks for either anywhere else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)


def client(endpoint):
    return fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        endpoint_override=endpoint,
        region="us-east-1",
        allow_bucket_creation=True,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def objects(url):
    """What the server really holds under an address."""
    selector = fs.FileSelector(url.removeprefix("s3://"), recursive=True)
    found = client(os.environ["AWS_ENDPOINT_URL"]).get_file_info(selector)
    return [info.path for info in found if info.is_file]


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    if not find_weed():
        pytest.skip(NO_S3)
    with s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@contextmanager
def s3_server(folder, volume_mb=64):
    """Yields the endpoint of a server that has the bucket `audit`."""
    login = {"accessKey": KEY, "secretKey": SECRET}
    identity = {"name": "test", "credentials": [login], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
    options = {
        **ports,
        **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": volume_mb,
        "volume.max": 20,
        "volume.minFreeSpace": 0,
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        aim_at(patch, endpoint)
        command = [find_weed(), "server", *(f"-{name}={value}" for name, value in options.items())]
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
        try:
            _wait_ready(server, endpoint, folder / "log")
            patch.undo()
            yield endpoint
        finally:
            server.kill()
            server.wait()
            for port in ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink(missing_ok=True)


def _wait_ready(server, endpoint, log):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            store = client(endpoint)
            store.create_dir("audit")
            with store.open_output_stream("audit/ready") as stream:
                stream.write(b"yes")
            return
        time.sleep(0.1)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2_000:]}")


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    """An empty place for evidence. This process and its children have the credentials."""
    aim_at(monkeypatch, s3_endpoint)
    return f"s3://audit/{uuid.uuid4().hex[:12]}"
