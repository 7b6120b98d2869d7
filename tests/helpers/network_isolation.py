"""Run a command in a network namespace with only loopback, and report its network use.

unshare --map-root-user --net python network_isolation.py REPORT.json COMMAND...
"""

import contextlib
import fcntl
import ipaddress
import json
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net"]
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_TCP_LISTEN_STATE = "0A"
_UDP_UNCONNECTED_STATE = "07"
_POLL_INTERVAL_SECONDS = 0.2


def has_namespace_support():
    """Return whether this user may create a network namespace."""
    with contextlib.suppress(OSError):
        return subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True).returncode == 0
    return False


def build_isolation_prefix(report_path):
    """Return the command prefix that writes `report_path`, or `[]` without namespace support."""
    if not has_namespace_support():
        return []
    return [*UNSHARE_COMMAND, sys.executable, __file__, str(report_path)]


def count_unroutable_packets():
    """Return the kernel's count of connections and datagrams for which it had no route."""
    ipv4_lines = Path("/proc/net/snmp").read_text().splitlines()[:2]
    ipv4_counters = dict(zip(*map(str.split, ipv4_lines), strict=True))
    ipv6_path, ipv6_counters = Path("/proc/net/snmp6"), {}
    if ipv6_path.exists():
        ipv6_counters = dict(map(str.split, ipv6_path.read_text().splitlines()))
    return int(ipv4_counters["OutNoRoutes"]) + int(ipv6_counters.get("Ip6OutNoRoutes", 0))


def iter_listening_addresses():
    """Yield the local address of each listening TCP socket and each unconnected UDP socket."""
    for protocol in ("tcp", "tcp6", "udp", "udp6"):
        socket_table = Path("/proc/net", protocol)
        if not socket_table.exists():
            continue
        listening_state = _TCP_LISTEN_STATE if "tcp" in protocol else _UDP_UNCONNECTED_STATE
        for line in socket_table.read_text().splitlines()[1:]:
            _, local_endpoint, _, state, *_ = line.split()
            if state == listening_state:
                yield _parse_address(local_endpoint.partition(":")[0])


def _parse_address(hex_address):
    """Parse an address of /proc/net, which consists of little-endian 32-bit words."""
    raw_bytes = bytes.fromhex(hex_address)
    words = [raw_bytes[start : start + 4][::-1] for start in range(0, len(raw_bytes), 4)]
    address = ipaddress.ip_address(b"".join(words))
    return str(getattr(address, "ipv4_mapped", None) or address)


def main(report_path, *command):
    """Enable the loopback interface, run `command`, write the report, and exit with its status."""
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    addresses = set()
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            addresses.update(iter_listening_addresses())
            time.sleep(_POLL_INTERVAL_SECONDS)
    Path(report_path).write_text(
        json.dumps({"listening": sorted(addresses), "attempts": count_unroutable_packets()})
    )
    sys.exit(process.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
