"""The check that `make test-slurm` starts its daemons only on a loopback address."""

import ipaddress
import socket

import pytest


def require_loopback():
    """Return the short hostname, or exit pytest unless it resolves only to loopback addresses.

    The Slurm daemons listen on the hostname's address.
    """
    hostname = socket.gethostname()
    try:
        addresses = {entry[4][0] for entry in socket.getaddrinfo(hostname, None)}
    except OSError:
        addresses = set()
    if not addresses or not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        pytest.exit(
            f"Not starting Slurm: '{hostname}' resolves to {sorted(addresses)}, not only to "
            "loopback addresses, so remote clients could run commands as the current user.",
            returncode=1,
        )
    return hostname.partition(".")[0]
