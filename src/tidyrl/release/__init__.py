"""Deciding which model ships: its terms, the contest, the gate, the registry and the card."""
