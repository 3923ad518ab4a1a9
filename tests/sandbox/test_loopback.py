"""Ordinary programs work in the base image."""

import json

SERVER = """
import http.server, json, socket, subprocess, threading, urllib.error, urllib.request
class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6  # which takes IPv4 too
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.path.encode() + self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)
server = Server(("::", 0), Echo)
threading.Thread(target=server.serve_forever, daemon=True).start()
"""
OWN_NAMES = ["localhost", "sandbox", "127.0.0.1", "127.0.1.1", "0.0.0.0", "[::1]", "[::]"]


def test_a_server_in_a_sandbox_answers_there_at_each_of_its_addresses(appliance):
    program = f"""
answers = {{}}
for host in {OWN_NAMES}:
    url = f"http://{{host}}:{{server.server_port}}/path?q"
    answers["urllib " + host] = urllib.request.urlopen(url, b"-body").read().decode()
    answers["curl " + host] = subprocess.getoutput(f"curl -sg -d -body '{{url}}'")
    answers["tunnel " + host] = subprocess.getoutput(f"curl -sg --proxytunnel -d -body '{{url}}'")
print(json.dumps(answers))
"""
    answers = json.loads(appliance.exec(SERVER + program).stdout)
    assert answers == dict.fromkeys(answers, "/path?q-body")
    assert len(answers) == 3 * len(OWN_NAMES)


def test_a_loopback_address_with_no_server_in_the_sandbox_is_the_doors_to_refuse(appliance):
    program = """
try:
    urllib.request.urlopen("http://[::1]:9/")
except urllib.error.HTTPError as error:
    print(error.code)
"""
    assert appliance.exec(SERVER + program).stdout == "403\n"


def test_time_zones_service_names_and_both_temporary_folders_are_there(appliance):
    program = """
        import datetime, socket, tempfile, zoneinfo
        print(datetime.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")).utcoffset())
        zoneinfo.ZoneInfo("US/Eastern")
        print(socket.getservbyname("https"))
        print([tempfile.TemporaryFile(dir=folder).write(b"x") for folder in ("/tmp", "/var/tmp")])
    """
    assert appliance.exec(program).stdout.splitlines() == ["2:00:00", "443", "[1, 1]"]


def test_var_tmp_is_held_to_the_disk_limit(appliance):
    appliance.exec("open('/var/tmp/full', 'wb').write(bytes(8 << 20))", limits={"disk": "4MiB"}, code=1)
    assert appliance.last("sandbox.ended")["cause"] == "disk"
