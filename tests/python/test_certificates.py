"""Which certificates an HTTPS server on loopback is verified against."""

import os
import ssl
import subprocess
import threading
from http.server import ThreadingHTTPServer

import pytest
from program import run
from search_data import Quiz
from test_search_server import ROME, Handler

VARIABLES = ["CURL_CA_BUNDLE", "SSL_CERT_FILE"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.socket = context.wrap_socket(mock.socket, server_side=True)
        mock.requests, mock.clients, mock.script = [], set(), [ROME]
        mock.certificate = str(folder / "certificate.pem")
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def search(server, tmp_path):
    url = f"search.url=https://127.0.0.1:{server.server_port}/retrieve"
    command = Quiz(tmp_path).command(url, "search.retries=0")
    plain = {name: value for name, value in os.environ.items() if name not in VARIABLES}

    def search(status=0, under=(), **variables):
        env = {**plain, "no_proxy": "*", **variables}
        return run(*command, stdin="<search>x</search>\n", status=status, under=under, env=env)

    return search


def test_an_unknown_certificate_is_refused(search):
    assert "certificate" in search(status=1).stderr


@pytest.mark.parametrize("variable", VARIABLES)
def test_a_variable_names_the_certificates(search, server, variable):
    assert "Tiber" in search(**{variable: server.certificate}).stdout


def test_another_distribution_s_certificates_are_found(search, server):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace, in which /etc/ssl can look like SUSE's")
    script = f'mount -t tmpfs none /etc/ssl && cp "{server.certificate}" /etc/ssl/ca-bundle.pem'
    under = ["unshare", "--mount", "sh", "-c", f'{script} && exec "$0" "$@"']
    assert "Tiber" in search(under=under).stdout
