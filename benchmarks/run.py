"""Run the benchmarks one after another: python benchmarks/run.py [NAME [ARGUMENT...]]."""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "speed",
    "compiler",
    "ranks",
    "vacuum",
    "kaiwu",
    "features",
    "kills",
    "proof",
    "presets",
    "defaults",
    "algorithms",
    "offline",
    "agents",
    "search",
    "population",
    "sweeps",
    "tuning",
    "requirements",
    "packages",
    "pong",
)

if __name__ == "__main__":
    for name in sys.argv[1:2] or NAMES:
        if name not in NAMES:
            sys.exit(f"There is no benchmark {name}. Choose from: {', '.join(NAMES)}.")
        print(f"\n== {name}", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        subprocess.run([sys.executable, script, *sys.argv[2:]], check=True)
