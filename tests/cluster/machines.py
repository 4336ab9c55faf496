"""Two network namespaces that stand for two machines. Use it only from a private one, as root."""

import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path

ADDRESSES = ("10.99.0.1", "10.99.0.2")


class Machine:
    def __init__(self, number):
        self.number, self.link = number, f"link{number}"
        script = f"hostname node{number} && ip link set lo up && echo && exec sleep infinity"
        command = ["unshare", "--net", "--uts", "sh", "-c", script]
        self.holder = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.inside = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]

    def ip(self, command):
        subprocess.run([*self.inside, "ip", *command.split()], check=True)

    def plug_in(self):
        subprocess.run(["ip", "link", "set", self.link, "netns", str(self.holder.pid)], check=True)
        self.ip(f"address add {ADDRESSES[self.number]}/24 dev {self.link}")
        self.ip(f"link set {self.link} up")

    def torchrun(self, processes, *options):
        """The command, up to the arguments of `tidyrl train`."""
        return [
            *(*self.inside, "env", f"GLOO_SOCKET_IFNAME={self.link}", "OMP_NUM_THREADS=1"),
            *("torchrun", "--nnodes=2", f"--node-rank={self.number}", *options),
            *(f"--nproc-per-node={processes}", f"--master-addr={ADDRESSES[0]}"),
            *("-m", "tidyrl", "train"),
        ]

    def bytes_sent(self):
        lines = Path(f"/proc/{self.holder.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if self.link in line)


@contextmanager
def two_machines(delay=0.0):
    """Joined by a veth pair, or by a relay that holds each packet for `delay` seconds."""
    machines = [Machine(0), Machine(1)]
    with ExitStack() as stack:
        for each in machines:
            stack.callback(each.holder.communicate)
            stack.callback(each.holder.kill)
        if delay:
            stack.enter_context(_relay([each.link for each in machines], delay))
        else:
            subprocess.run("ip link add link0 type veth peer name link1", shell=True, check=True)
        for each in machines:
            each.plug_in()
        yield machines


@contextmanager
def _relay(links, delay):
    """Not every kernel has netem."""
    ends, stop = [os.open("/dev/net/tun", os.O_RDWR) for _ in links], threading.Event()
    set_interface, bare_packets = 0x400454CA, 0x1001  # TUNSETIFF, and IFF_TUN | IFF_NO_PI
    for end, link in zip(ends, links, strict=True):
        fcntl.ioctl(end, set_interface, struct.pack("16sH22x", link.encode(), bare_packets))

    def carry():
        held = deque()
        while not stop.is_set():
            wait = max(held[0][0] - time.monotonic(), 0) if held else 0.1
            for end in select.select(ends, [], [], wait)[0]:
                held.append((time.monotonic() + delay, sum(ends) - end, os.read(end, 2**16)))
            while held and held[0][0] <= time.monotonic():
                _, end, packet = held.popleft()
                if packet[0] >> 4 == 4:  # A link that comes up sends IPv6 before the other is up.
                    os.write(end, packet)

    (thread := threading.Thread(target=carry)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        for end in ends:
            os.close(end)
