"""Cloning's settings."""

from dataclasses import dataclass

from tidyrl.algorithms.offline.config import OfflineConfig


@dataclass(frozen=True)
class BCConfig(OfflineConfig):
    section, title = "bc", "cloning"
