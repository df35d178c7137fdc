#!/usr/bin/env python3
"""The cluster DNS of real-node: A records for Services and their pods. It forwards nothing.

usage: cluster_dns.py ADDRESS

It reads the cluster of kubectl's current context, as a user with a client certificate.
"""

import base64
import http.client
import json
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import urllib.request
from typing import Any

HEADER_SIZE = 12
TYPE_A = 1
CLASS_INTERNET = 1
TTL_SECONDS = 2
# An authoritative response, with recursion desired and available.
RESPONSE = 0x8580
NO_SUCH_NAME = 3
# A compressed name that points at the question's.
SAME_NAME = b"\xc0\x0c"


class Cluster:
    def __init__(self) -> None:
        view = json.loads(subprocess.check_output(["kubectl", "config", "view", "--minify", "--flatten", "-o", "json"]))
        cluster, user = view["clusters"][0]["cluster"], view["users"][0]["user"]
        self.server: str = cluster["server"]
        tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        with tempfile.NamedTemporaryFile() as pem:
            pem.write(b"\n".join(base64.b64decode(user[key]) for key in ("client-certificate-data", "client-key-data")))
            pem.flush()
            tls.load_cert_chain(pem.name)
        no_proxy = urllib.request.ProxyHandler({})
        self.opener = urllib.request.build_opener(no_proxy, urllib.request.HTTPSHandler(context=tls))

    def get(self, path: str) -> Any:
        with self.opener.open(self.server + path, timeout=10) as response:
            return json.load(response)

    def addresses(self, labels: list[str]) -> list[str]:
        """Those of [HOST.]SERVICE.NAMESPACE.svc.cluster.local."""
        if labels[-3:] != ["svc", "cluster", "local"] or len(labels) not in (5, 6):
            return []
        *host, service, namespace = labels[:-3]
        spec = self.get(f"/api/v1/namespaces/{namespace}/services/{service}")["spec"]
        if spec.get("clusterIP") != "None" and not host:
            return list(spec.get("clusterIPs", []))
        selector = f"labelSelector=kubernetes.io/service-name={service}"
        slices = self.get(f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?{selector}")
        return [
            endpoint["addresses"][0]
            for item in slices["items"]
            for endpoint in item["endpoints"] or []
            if endpoint["conditions"].get("ready") and host in ([], [endpoint.get("hostname")])
        ]


def answer(cluster: Cluster, query: bytes) -> bytes:
    labels, at = [], HEADER_SIZE
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode().lower())
        at += size + 1
    (wanted_type,) = struct.unpack_from(">H", query, at + 1)
    question = query[HEADER_SIZE : at + 5]
    try:
        found = cluster.addresses(labels)
    except (OSError, http.client.HTTPException):
        found = []
    record = SAME_NAME + struct.pack(">HHIH", TYPE_A, CLASS_INTERNET, TTL_SECONDS, 4)
    records = [record + socket.inet_aton(address) for address in found if wanted_type == TYPE_A]
    flags = RESPONSE if found else RESPONSE | NO_SUCH_NAME
    return query[:2] + struct.pack(">HHHHH", flags, 1, len(records), 0, 0) + question + b"".join(records)


def main() -> None:
    cluster = Cluster()
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind((sys.argv[1], 53))
    while True:
        query, client = server.recvfrom(1500)
        server.sendto(answer(cluster, query), client)


if __name__ == "__main__":
    main()
