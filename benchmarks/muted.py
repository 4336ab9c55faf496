"""A wrapper under which simple_speaker_listener's speaker always says the same."""

from pettingzoo.utils import BaseParallelWrapper


class Muted(BaseParallelWrapper):
    def step(self, actions: dict) -> tuple:
        return super().step(actions | {"speaker_0": 0})
