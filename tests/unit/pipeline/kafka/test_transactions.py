"""The writer of transactions trusts the same authorities as every other client."""

from pipeline.kafka.connection import Connection, Security
from pipeline.kafka.transactions import _client_options


def test_both_the_systems_file_and_its_folder_of_authorities_are_trusted(tmp_path, monkeypatch):
    (bundle := tmp_path / "bundle.pem").write_text("the file's authorities")
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    options = _client_options(Connection("127.0.0.1:9092", Security("SSL")))
    assert options["ssl.ca.location"] == str(tmp_path)
    assert options["ssl.ca.pem"] == bundle.read_text()
