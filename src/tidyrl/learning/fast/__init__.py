"""The fast path: the arithmetic of small networks, compiled. Tests hold it to torch's."""
