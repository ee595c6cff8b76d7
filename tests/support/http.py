"""HTTP/1.1 messages as bytes, for transcripts."""

import json

LAST_CHUNK = b"0\r\n\r\n"
EVENTS_HEAD = (  # with two content types, as Triton 2.39 sends it
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Type: text/event-stream\r\n"
    b"Transfer-Encoding: chunked\r\n\r\n"
)


def post(path="/v2/models/echo/infer", body=b"{}", headers=b""):
    return b"POST %b HTTP/1.1\r\nHost: test\r\n%bContent-Length: %d\r\n\r\n%b" % (
        path.encode(),
        headers,
        len(body),
        body,
    )


def generate_stream(model="tokens"):
    return post(f"/v2/models/{model}/generate_stream")


def reply(body=b"{}", status=200):
    return b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(number):
    return b"data: %b\n\n" % json.dumps({"n": number}).encode()


def events(*numbers):
    return b"".join(chunk(event(number)) for number in numbers)
