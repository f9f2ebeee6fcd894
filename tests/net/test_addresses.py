"""No test here opens a connection, except to its own server on loopback."""

import asyncio
import errno
import socket

import pytest

from intentmesh.net.client import HttpFailure
from intentmesh_core.model.addresses import check_url, is_public, origin, within
from intentmesh_core.model.errors import MeshError

PRIVATE = [
    *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1", "224.0.0.1"),
    *("169.254.169.254", "168.63.129.16", "192.0.0.192", "198.18.0.1", "255.255.255.255"),
    *("::", "::1", "fe80::1", "fd00:ec2::254", "fec0::1", "ff02::1", "::10.0.0.1"),
    *("::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "64:ff9b::a9fe:a9fe", "64:ff9b:1::808:808"),
    *("2002:7f00:1::", "2001::7f00:1"),
]
PUBLIC = ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]


def url_of(address):
    return f"https://[{address}]/" if ":" in address else f"https://{address}/"


@pytest.fixture
async def dialled(monkeypatch):
    """Every address that the client tries. Each try fails before the kernel sees it."""
    tried = []

    async def connect(sock, address):
        tried.append(address[0])
        raise ConnectionRefusedError(errno.ECONNREFUSED, "refused")

    monkeypatch.setattr(asyncio.get_running_loop(), "sock_connect", connect)
    return tried


def resolve_to(monkeypatch, *addresses):
    def lookup(host, port, *args, **kwargs):
        return [
            (socket.AF_INET6, socket.SOCK_STREAM, 6, "", (address, port, 0, 0))
            if ":" in address
            else (socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port))
            for address in addresses
        ]

    monkeypatch.setattr(socket, "getaddrinfo", lookup)


async def guarded(http, url, allow=()):
    with pytest.raises(HttpFailure) as caught:
        await http.request("GET", url, headers={}, body=None, timeout_s=20, guard=allow)
    return caught.value


@pytest.mark.parametrize("address", PRIVATE + PUBLIC)
def test_only_internet_addresses_are_public(address):
    assert is_public(address) == (address in PUBLIC)


@pytest.mark.parametrize(
    "url",
    [
        *map(url_of, PRIVATE),
        *map(url_of, ["2130706433", "127.1", "0x7f.0.0.1", "0177.0.0.1", "127.0.0.1."]),
        *map(url_of, ["localhost", "LOCALHOST.", "a.localhost", "intranet", "db.internal"]),
        "http://agent.example/",
        "https://agent.example@10.0.0.1/",
        "https://user:secret@agent.example/",
        "https://10.0.0.1\\@agent.example/",
        "https://agent.example:99999/",
        "https://agent.example/\n",
        "https://[::1/",
        "file:///agent",
        "",
    ],
)
def test_a_url_that_cannot_be_public_https_is_refused(url):
    with pytest.raises(MeshError) as caught:
        check_url(url, [])
    assert "secret" not in caught.value.message


@pytest.mark.parametrize("url", [*map(url_of, PUBLIC), "https://agent.example:8443/a?b=c"])
def test_a_public_https_url_passes(url):
    assert check_url(url, []) is None


def test_the_allow_list_names_exact_origins():
    assert check_url("http://Agent.Internal/a", ["not a url", "http://agent.internal:80/"]) is None
    with pytest.raises(MeshError, match="allow_origins"):
        check_url("http://agent.internal:81/a", ["http://agent.internal"])


def test_an_origin_has_one_spelling():
    assert origin("HTTPS://Agent.Example:443/a?b") == "https://agent.example"
    assert origin("http://user@[::1]:81") == "http://[::1]:81"


@pytest.mark.parametrize(
    ("url", "inside"),
    [
        ("https://a.example/hooks", True),
        ("https://A.example:443/hooks/1?next=/../", True),
        ("https://a.example/hooks-evil", False),
        ("https://a.example/hooks/../admin", False),
        ("https://a.example/hooks/%2e%2E/admin", False),
        ("https://a.example/hooks/..%2Fadmin", False),
        ("https://a.example/hooks/..;/admin", False),
        ("https://a.example.evil.example/hooks/", False),
        ("https://a.example@evil.example/hooks/", False),
        ("https://a.example:8443/hooks/", False),
        ("http://a.example/hooks/", False),
        ("a-queue-name", False),
    ],
)
@pytest.mark.parametrize("prefix", ["https://a.example/hooks", "https://a.example/hooks/"])
def test_within_needs_the_exact_origin_and_whole_path_segments(url, inside, prefix):
    assert within(url, [prefix]) == inside


@pytest.mark.parametrize(
    "addresses", [["10.0.0.1"], ["::ffff:10.0.0.1"], ["64:ff9b::a00:1"], ["10.0.0.1", "fd00::1"]]
)
async def test_a_name_that_resolves_privately_is_never_dialled(
    http, dialled, monkeypatch, addresses
):
    resolve_to(monkeypatch, *addresses)
    failure = await guarded(http, "https://agent.example/")
    assert (failure.outcome, dialled) == ("unsendable", [])
    assert "allow_origins" in failure.message


async def test_only_the_public_addresses_of_a_name_are_dialled(http, dialled, monkeypatch):
    resolve_to(monkeypatch, "10.0.0.1", "93.184.216.34")
    await guarded(http, "https://agent.example/")
    assert set(dialled) == {"93.184.216.34"}


@pytest.mark.parametrize("host", ["10.0.0.1", "１０.０.０.１", "10。0。0。1"])
async def test_a_private_literal_is_never_dialled(http, dialled, host):
    assert ((await guarded(http, url_of(host))).outcome, dialled) == ("unsendable", [])


async def test_a_connection_opened_for_an_operator_is_no_way_past_the_guard(http, server):
    await http.request("GET", server.url, headers={}, body=None, timeout_s=20, guard=None)
    assert (await guarded(http, server.url)).outcome == "unsendable"
    await http.request("GET", server.url, headers={}, body=None, timeout_s=20, guard=[server.url])
    assert len(server.seen) == 2
