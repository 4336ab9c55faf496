"""Games of several agents. joint.py makes one look like any other env."""
