import ssl

import pytest

from tests.net.wire import WireServer, reply
from tests.support.certificates import self_signed
from tests.support.meshes import peer


@pytest.fixture
def start_tls_server(cleanup, tmp_path):
    """Gives a server whose certificate names `address`, and that certificate."""

    async def start(address):
        public, private = self_signed(address)
        (tmp_path / address).write_bytes(public + private)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / address)
        server = await WireServer().start(ssl=context)
        cleanup.push_async_callback(server.stop)
        server.answer = reply({"status": "ok", "result": "over TLS"})
        return server, public

    return start


async def test_a_peer_is_called_over_tls_if_its_certificate_is_trusted_and_names_it(
    start_tls_server, start_process, tmp_path
):
    right, its_own = await start_tls_server("127.0.0.1")
    misnamed, anothers = await start_tls_server("127.0.0.2")
    stranger, _ = await start_tls_server("127.0.0.1")
    (tmp_path / "trusted.pem").write_bytes(its_own + anothers)
    servers = {"right": right, "misnamed": misnamed, "stranger": stranger}
    mesh = await start_process(
        env={"SSL_CERT_FILE": str(tmp_path / "trusted.pem")},
        peers=[peer(id, server) for id, server in servers.items()],
    )
    for _ in range(2):
        assert (await mesh.client.delegate(recipient="right")).json()["result"] == "over TLS"
    for id in ("misnamed", "stranger"):
        answer = (await mesh.client.delegate(recipient=id)).json()
        assert answer["attempts"][0]["outcome"] == "refused"
        assert "certificate" in answer["error"]["message"]
    assert [len(server.seen) for server in servers.values()] == [2, 0, 0]


async def test_a_private_ca_is_trusted_only_for_the_peer_that_names_it(
    start_tls_server, start_mesh, tmp_path
):
    server, certificate = await start_tls_server("127.0.0.1")
    (tmp_path / "ca.pem").write_bytes(certificate)
    mesh = await start_mesh(
        peers=[
            peer("file", server, ca_file=str(tmp_path / "ca.pem")),
            peer("written", server, ca_pem=certificate.decode()),
            peer("neither", server),
            peer("missing", server, ca_file=str(tmp_path / "absent.pem")),
        ]
    )
    for id in ("file", "written"):
        assert (await mesh.delegate(recipient=id)).json()["result"] == "over TLS"
    assert "not trusted" in (await mesh.delegate(recipient="neither")).text
    assert "`ca_file` cannot be read" in (await mesh.delegate(recipient="missing")).text
    assert len(server.seen) == 2
