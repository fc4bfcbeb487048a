"""An upstream that answers only once it has a request's whole body, which nginx does not. It takes a port."""

import re
import socket
import sys
import threading
from contextlib import suppress

ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def serve(client: socket.socket) -> None:
    room = bytearray(1 << 20)
    with client, suppress(ConnectionError):
        while start := client.recv(4096):
            head, _, body = start.partition(b"\r\n\r\n")
            left = int(re.findall(rb"(?i)content-length: (\d+)", head)[0]) - len(body)
            while left > 0:
                # The kernel drops the bytes instead of copying them.
                left -= client.recv_into(room, min(left, len(room)), socket.MSG_TRUNC) or left
            client.sendall(ANSWER)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],)).start()
