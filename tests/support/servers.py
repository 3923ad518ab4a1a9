"""Small servers of our own, on loopback."""

import datetime
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Running:
    daemon_threads = True
    request_queue_size = 256

    def __enter__(self):
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def answer(self, content, status=200, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Site(Running, ThreadingHTTPServer):
    """Serves `pages`, and `hello` at any other path."""

    def __init__(self, pages=None, certificate=None):
        class Pages(Handler):
            def do_GET(handler):
                self.seen.append((handler.path, handler.headers, handler.body()))
                handler.answer(self.pages.get(handler.path, b"hello"), kind="text/html")

            do_POST = do_GET

        super().__init__(("127.0.0.1", 0), Pages)
        self.pages, self.seen = pages or {}, []
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class Echo(Running, socketserver.ThreadingTCPServer):
    """Speaks first, as a database does. As a proxy, it accepts a CONNECT and then echoes."""

    def __init__(self, as_proxy=False):
        class Repeat(socketserver.BaseRequestHandler):
            def handle(handler):
                if as_proxy:
                    self.seen.append(handler.request.recv(4096).decode())
                handler.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n" if as_proxy else b"ready\n")
                with suppress(OSError):
                    while data := handler.request.recv(65536):
                        handler.request.sendall(data)
                    handler.request.shutdown(socket.SHUT_WR)

        super().__init__(("127.0.0.1", 0), Repeat)
        self.seen = []


def self_signed(path, name="localhost"):
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    certificate = builder.add_extension(x509.BasicConstraints(True, None), True).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + certificate.public_bytes(pem)
    )
    return path
