"""Real gRPC servers and clients for tests. Each line of input is a command in JSON, and is answered by one line."""

import hashlib
import json
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc.experimental import insecure_channel_credentials  # type: ignore[attr-defined]

Command = dict[str, Any]


class Named(grpc.GenericRpcHandler):
    """Answers every method with its name. `Hang` never ends, and `Flaky` fails unless it is a retry.

    `Who`, `Certificate` and `Connection` answer with the caller's, and `Echo` with the request.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        method = handler_call_details.method

        def answer(request: bytes, context: grpc.ServicerContext) -> bytes:
            if method.endswith("/Echo"):
                return request
            caller: Any = context.auth_context()
            if method.endswith("/Who"):
                return b" ".join(caller.get("x509_subject_alternative_name", [b"nobody"]))
            if method.endswith("/Certificate"):
                return hashlib.sha256(b"".join(caller["x509_pem_cert"])).hexdigest()[:8].encode()
            if method.endswith("/Connection"):
                return context.peer().encode()
            if method.endswith("/Hang"):
                ended = threading.Event()
                if context.add_callback(ended.set):
                    ended.wait()
            if method.endswith("/Flaky") and "grpc-previous-rpc-attempts" not in dict(context.invocation_metadata()):
                context.abort(grpc.StatusCode.UNAVAILABLE, "try again")
            return self.name.encode()

        return grpc.unary_unary_rpc_method_handler(answer)


class Peer:
    def __init__(self) -> None:
        self.servers: list[grpc.Server] = []
        self.channels: dict[str, grpc.Channel] = {}
        self.loads: list[threading.Thread] = []
        self.outcomes: list[str] = []
        self.stopping = threading.Event()

    def serve(self, command: Command) -> int:
        server = grpc.server(ThreadPoolExecutor(4), handlers=[Named(command["name"])])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.servers.append(server)
        return port

    def serve_by_xds(self, command: Command) -> None:
        options = [("grpc.max_connection_age_ms", 500)] if command["churn"] else []
        server = grpc.server(ThreadPoolExecutor(4), handlers=[Named(command["name"])], options=options, xds=True)
        server.add_secure_port(command["address"], grpc.xds_server_credentials(grpc.insecure_server_credentials()))
        server.start()
        self.servers.append(server)

    def time(self, command: Command) -> list[float]:
        method, request = self.method(command["target"], "/shop.Cart/Echo"), bytes(command["size"])
        times = []
        for _ in range(command["count"]):
            start = time.perf_counter()
            method(request, timeout=60)
            times.append(time.perf_counter() - start)
        return times

    def call(self, command: Command) -> Counter[str]:
        return Counter(self.once(command) for _ in range(command["count"]))

    def start(self, command: Command) -> None:
        def load() -> None:
            while not self.stopping.is_set():
                self.outcomes.append(self.once(command))
                time.sleep(0.002)

        self.loads.append(threading.Thread(target=load))
        self.loads[-1].start()

    def stop(self, _command: Command) -> Counter[str]:
        self.stopping.set()
        while self.loads:
            self.loads.pop().join()
        self.stopping.clear()
        outcomes, self.outcomes = self.outcomes, []
        return Counter(outcomes)

    def method(self, target: str, path: str) -> "grpc.UnaryUnaryMultiCallable[bytes, bytes]":
        if target not in self.channels:
            credentials = grpc.xds_channel_credentials(insecure_channel_credentials())
            self.channels[target] = grpc.secure_channel(target, credentials, [("grpc.enable_http_proxy", 0)])
        return self.channels[target].unary_unary(path)

    def once(self, command: Command) -> str:
        """The name of the server that answered, or the call's status and why."""
        method = self.method(command["target"], command["path"])
        try:
            return method(b"", timeout=60, metadata=tuple(command["metadata"].items())).decode()
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}"


def main() -> None:
    peer = Peer()
    for line in sys.stdin:
        command = json.loads(line)
        print(json.dumps(getattr(peer, command["do"])(command)), flush=True)
    # The test has ended, perhaps in the middle of a call.
    os._exit(0)


if __name__ == "__main__":
    main()
