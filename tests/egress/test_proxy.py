import pytest

from tests.support.appliance import Appliance
from tests.support.servers import Echo, Site, self_signed


def allow(server, host="127.0.0.1"):
    return [{"host": host, "port": server.port, "private": True}]


@pytest.mark.parametrize("tunnel", [[], ["--proxytunnel"]])
def test_curl_reaches_the_allowed_server_and_not_the_other(appliance, tunnel):
    with Site() as allowed, Site() as other:
        assert (
            appliance.exec(["curl", "-s", *tunnel, "-d", "x" * 2000, allowed.url], egress=allow(allowed)).stdout
            == "hello"
        )
        closed = appliance.last("egress.closed")
        refused = appliance.exec(["curl", "-sf", *tunnel, other.url], egress=allow(allowed), code=None)
    assert allowed.seen[0][2] == b"x" * 2000
    assert closed["sent"] > 2000
    assert closed["received"] >= 5
    assert refused.returncode
    assert not other.seen
    assert f'"port": {other.port}, "private": true' in refused.stderr
    assert appliance.last("egress.denied")["port"] == other.port


def test_loopback_needs_private_in_any_spelling(appliance):
    program = """
        import socket
        for host in ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "0.0.0.0"):
            door = socket.create_connection(("localhost", 4000))
            door.sendall(f"CONNECT {host}:%d HTTP/1.1\\r\\n\\r\\n".encode())
            print(door.recv(12).split()[1].decode())
    """
    with Site() as site:
        assert (
            appliance.exec(program % site.port, egress=[{"host": "*", "port": site.port}]).stdout.split() == ["403"] * 6
        )


def test_the_host_header_is_the_one_that_was_authorised(appliance):
    with Site() as site:
        appliance.exec(["curl", "-s", "-H", "Host: other.invalid", f"{site.url}/a%2Fb?c"], egress=allow(site))
    assert (site.seen[0][0], site.seen[0][1]["host"]) == ("/a%2Fb?c", f"127.0.0.1:{site.port}")


def test_a_provider_is_refused_even_when_listed(appliance, model):
    assert (
        "model provider"
        in appliance.exec(["curl", "-s", "-d", "{}", f"{model.url}/v1/responses"], egress=allow(model)).stdout
    )
    assert not model.seen


def test_tls_must_be_for_the_authorised_name_and_a_company_ca_is_trusted(tmp_path):
    certificate = self_signed(tmp_path / "ca.pem")
    with Site(certificate=certificate) as site, Appliance(tmp_path, "--ca", certificate) as appliance:
        curl, rule = ["curl", "-s", "--noproxy", ""], allow(site, "localhost")
        assert appliance.exec([*curl, f"https://localhost:{site.port}"], egress=rule).stdout == "hello"
        disguised = [*curl, "-k", "--connect-to", f"other.invalid:443:localhost:{site.port}", "https://other.invalid"]
        assert "the TLS name is other.invalid" in appliance.exec(disguised, egress=rule, code=35).stderr
        assert len(site.seen) == 1
        assert "PRIVATE KEY" not in appliance.exec(["cat", "/input/ca.pem"]).stdout


def test_a_named_forward_carries_plain_tcp_both_ways(appliance):
    program = """
        import os, socket, threading
        host, port = os.environ["FORWARD_DB"].split(":")
        line, data = socket.create_connection((host, port)), b"x" + os.urandom(3 << 20)
        reader = line.makefile("rb")
        assert reader.readline() == b"ready\\n"
        threading.Thread(target=lambda: (line.sendall(data), line.shutdown(socket.SHUT_WR))).start()
        assert reader.read() == data
    """
    with Echo() as echo:
        appliance.exec(program, forwards={"db": allow(echo)[0]})
        assert appliance.last("egress.closed")["sent"] == 1 + (3 << 20)
        refused = appliance.exec(program, forwards={"db": allow(echo)[0] | {"private": False}}, code=1)
    assert "add `private: true` to harness.forwards.db" in refused.stderr


def test_malformed_requests_are_refused_and_the_door_stays_up(appliance):
    program = """
        import random, socket
        rng = random.Random(0)
        parts = [b"CONNECT ", b"FORWARD ", b"GET ", b"POST ", b"http://", b"/v1/messages", b"/packages/", b"a.invalid", b":", b"99999", b"[",
                 b"%ff", b"\\xff", b"@", b" HTTP/1.1", b"\\r\\n", b"Host: x\\r\\n", b"Content-Length: 2\\r\\n", b"x" * 9000]
        for _ in range(400):
            with socket.create_connection(("localhost", 4000)) as door:
                start = rng.choice(parts[:4]) + b"".join(rng.choices(parts[4:], k=rng.randrange(5)))
                door.sendall(start + rng.choice([b"", b" HTTP/1.1\\r\\nHost: x"]) + b"\\r\\n\\r\\n")
                door.settimeout(0.2)
                try: status = door.recv(12)[9:]
                except OSError: continue
                assert status in (b"", b"400", b"403", b"404"), (status, start[:200])
    """
    appliance.exec(program)
