"""Talks to tests/tools/grammar_driver.c, which explains the fields."""

import json
import subprocess

import pytest
from harness import BUILD


class Driver:
    def __init__(self, tokenizer):
        command = [BUILD / "tests" / "grammar_driver", tokenizer]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def attempt(self, **request):
        """A schema may be given as a value or as text."""
        if not isinstance(request.get("schema", ""), str):
            request["schema"] = json.dumps(request["schema"])
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the driver stopped at {request}"
        return json.loads(line)

    def run(self, **request):
        reply = self.attempt(**request)
        assert not reply["error"], request
        return reply

    def matches(self, texts, **request):
        """Those of the texts that the grammar accepts, token by token."""
        results = self.run(inputs=texts, **request)["results"]
        return [text for text, result in zip(texts, results, strict=True) if result == "yes"]


@pytest.fixture(scope="module", name="driver")
def driver_fixture(smol):
    driver = Driver(smol)
    yield driver
    driver.close()
