"""Following the recipes of docs/clients.md, as a user with a new home folder and no way out of loopback."""

import contextlib
import re
import select
import socket
import socketserver
import subprocess
import threading

from harness import BUILD, ROOT

PAGE = (ROOT / "docs/clients.md").read_text()
PROGRAMS, LIBRARIES = BUILD / "clients/programs/bin", BUILD / "clients/libraries/bin"
BLOCK = re.compile(r"(?:`~/([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


@contextlib.contextmanager
def listening(handle):
    """Gives a port of loopback, and calls `handle` in a thread with each connection to it."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda connection, *_: handle(connection)) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


def relay(port, on_reply):
    """Like `listening`, for a port that passes bytes to and from `port`, and shows `on_reply` those that come back."""

    def handle(client):
        with socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(ConnectionError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if source is server:
                    on_reply(data)
                (client if source is server else server).sendall(data)

    return listening(handle)


class User:
    def __init__(self, home):
        self.home, self.project = home, home / "project"
        self.project.mkdir(parents=True)
        self.path = [LIBRARIES, PROGRAMS, "/usr/bin", "/bin"]
        self.hosts_asked_for = set()

    def refuse(self, connection):
        """As the proxy for every other host."""
        self.hosts_asked_for.update(connection.recv(1 << 16).decode().split()[1:2])
        connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    def run(self, *command):
        """Gives the standard output. Nothing of this process's environment is passed on."""
        with listening(self.refuse) as port:
            proxies = {f"{scheme}_proxy": f"http://127.0.0.1:{port}" for scheme in ("http", "https", "all")}
            proxies["no_proxy"] = "127.0.0.1"
            env = {"HOME": str(self.home), "PATH": ":".join(map(str, self.path)), "LANG": "C.UTF-8"}
            env |= proxies | {name.upper(): value for name, value in proxies.items()}
            done = subprocess.run(
                command, cwd=self.project, env=env, input="", capture_output=True, text=True, timeout=180
            )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def follow(self, title, port):
        """Saves the section's blocks that come after a path, runs the others, and gives what they print."""
        section = re.search(rf"^#+ {title}\n(.*?)(?=^##|\Z)", PAGE, re.DOTALL | re.MULTILINE)[1]
        assert "127.0.0.1:8080" in section
        printed = ""
        for path, language, text in BLOCK.findall(section.replace("127.0.0.1:8080", f"127.0.0.1:{port}")):
            if path:
                file = self.home / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)
            else:
                printed += self.run(language, "-ec" if language == "sh" else "-c", text)
        return printed
