"""Ports in front of one replica that look like several replicas, each of which can die at a chosen point."""

import contextlib
import select
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from servers import Server


@dataclass
class Trigger:
    """Takes the bytes of a reply so far, and says whether its connection is to break before the last of them."""

    conditions: list[Callable[[bytes], bool]] = field(default_factory=list)  # Each is used once, in order.
    closes_port: bool = False

    def fires(self, reply: bytes) -> bool:
        fired = bool(self.conditions) and self.conditions[0](reply)
        del self.conditions[:fired]
        return fired


class Front:
    def __init__(self, replica: Server, trigger: Trigger) -> None:
        self.replica, self.trigger = replica, trigger
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets = [self.listener]
        threading.Thread(target=self.accept, daemon=True).start()

    def wait(self) -> None:
        self.replica.wait()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self.sockets.append(self.listener.accept()[0])
                threading.Thread(target=self.relay, args=(self.sockets[-1],), daemon=True).start()

    def relay(self, gateway: socket.socket) -> None:
        address = ("127.0.0.1", int(self.replica.url.rpartition(":")[2]))
        with gateway, contextlib.suppress(OSError, ValueError), socket.create_connection(address) as replica:
            reply = b""
            while True:
                source = select.select([gateway, replica], [], [])[0][0]
                data = source.recv(1 << 16)
                if not data:
                    return
                if source is gateway:
                    reply = b""
                    replica.sendall(data)
                    continue
                for event in data.splitlines(keepends=True):
                    reply += event
                    if event.startswith(b"data: ") and self.trigger.fires(reply):
                        self.die()
                        return
                    gateway.sendall(event)

    def die(self) -> None:
        for each in self.sockets if self.trigger.closes_port else []:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
