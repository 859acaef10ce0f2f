import socket

import pytest
from loopback import require_loopback


def mock_hostname_resolution(monkeypatch, addresses):
    monkeypatch.setattr(socket, "gethostname", lambda: "node.example")
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (address, 0)) for address in addresses]
    )


@pytest.mark.parametrize("addresses", [[], ["192.0.2.1"], ["127.0.0.1", "2001:db8::1"]])
def test_unresolved_or_non_loopback_hostname_is_rejected(monkeypatch, addresses):
    mock_hostname_resolution(monkeypatch, addresses)
    with pytest.raises(pytest.exit.Exception, match="Not starting Slurm"):
        require_loopback()


def test_loopback_only_hostname_is_accepted(monkeypatch):
    mock_hostname_resolution(monkeypatch, ["127.0.1.1", "::1"])
    assert require_loopback() == "node"
