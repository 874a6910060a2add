"""A client for tests."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families


class Client:
    """Plain HTTP, with a connection for each request."""

    def __init__(self, url):
        self.url, self.address = url, (urlsplit(url).hostname, urlsplit(url).port)

    def open(self, path, body=None, headers=None):
        """A connection whose response is still to be read."""
        connection = HTTPConnection(*self.address, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def send(self, path, body=None, headers=None):
        with closing(self.open(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def json(self, path, body=None, headers=None, status=200):
        answered, text = self.send(path, body, headers)
        assert answered == status, text
        return json.loads(text)

    def complete(self, prompt, max_tokens=4, **others):
        return self.json("/v1/completions", {"prompt": prompt, "max_tokens": max_tokens, **others})

    def start(self, prompt, max_tokens, **others):
        """A stream that the server has accepted, and its connection."""
        body = {"prompt": prompt, "max_tokens": max_tokens, "stream": True, **others}
        connection = self.open("/v1/completions", body)
        response = connection.getresponse()
        assert response.status == 200
        return response, connection

    def chunks(self, path, body):
        status, text = self.send(path, body | {"stream": True})
        assert status == 200, text
        return parsed_stream(text)

    def scrape(self):
        """Each sample's name, with its values by their labels."""
        samples = {}
        for family in text_string_to_metric_families(self.send("/metrics")[1]):
            for sample in family.samples:
                samples.setdefault(sample.name, []).append((sample.labels, sample.value))
        return samples

    def metric(self, name, **labels):
        found = [v for own, v in self.scrape()[name] if labels.items() <= own.items()]
        assert found
        return sum(found)

    def wait_for(self, name, holds, **labels):
        deadline = time.monotonic() + 60
        while not holds(self.metric(name, **labels)):
            assert time.monotonic() < deadline, name
            time.sleep(0.01)


def parsed_stream(text):
    *frames, done, nothing = text.split("\n\n")
    assert (done, nothing) == ("data: [DONE]", "")
    assert all(frame.startswith("data: ") for frame in frames)
    return [json.loads(frame.removeprefix("data: ")) for frame in frames]
