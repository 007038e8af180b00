"""Starting `cria serve` in a test, and calling it without a client library."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import tempfile
import time

from harness import CRIA

THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}"
    "\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


class Server:
    def __init__(self, process, log_file):
        self.process, self.log_file = process, log_file

    def log(self):
        return os.pread(self.log_file.fileno(), 1 << 26, 0).decode()

    def wait_until_listening(self):
        wait_for(lambda: "listening on" in self.log() or self.process.poll() is not None, timeout=300)
        found = re.search(r"listening on (http://[\d.]+:(\d+))", self.log())
        assert found, self.log()
        self.url, self.port = found[1], int(found[2])

    def send(self, path, body=None, headers=None, method=None):
        """Gives the connection, from which the response can be read. A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def call(self, path, body=None, headers=None, method=None):
        """Gives the response, with its body as `text`."""
        with contextlib.closing(self.send(path, body, headers, method)) as connection:
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def json(self, path, body=None, status=200, **options):
        response = self.call(path, body, **options)
        assert response.status == status, response.text
        return json.loads(response.text)

    def events(self, path, body):
        response = self.call(path, body | {"stream": True})
        assert response.status == 200, response.text
        return events_of(response.text)

    def metric(self, name):
        return float(re.search(rf"^llamacpp:{name} (\S+)$", self.call("/metrics").text, re.MULTILINE)[1])


def events_of(text):
    return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]


def wait_for(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@contextlib.contextmanager
def serve(*arguments, command=(CRIA, "serve"), env=None, wait=True, status=0):
    """A server on a free port of loopback, which must exit with `status` when told to stop."""
    with tempfile.TemporaryFile() as log_file:
        command = [str(part) for part in (*command, "--port", 0, *arguments)]
        process = subprocess.Popen(command, stderr=log_file, env=os.environ | (env or {}))
        try:
            server = Server(process, log_file)
            if wait:
                server.wait_until_listening()
            yield server
            process.terminate()
            ended_with = process.wait(timeout=120)
            assert status is None or ended_with == status, server.log()[-4000:]
        finally:
            process.kill()
            process.wait()
