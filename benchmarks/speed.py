"""Every figure of speed. Arguments choose among the parts; those named `cuda` need a GPU."""

import shutil
import sys
from functools import partial

from against_release import first_run, start_up
from common import ROOT, Bench
from races import RACES, hold
from scaling import defaults, ten_times

PARTS = {name: partial(hold, race=race) for name, race in RACES.items()}
PARTS |= {"start": start_up, "first_run": first_run, "defaults": defaults, "scale": ten_times}

names = sys.argv[1:] or [name for name in PARTS if "cuda" not in name]
if unknown := set(names) - set(PARTS):
    sys.exit(f"There is no part {unknown.pop()}. Choose from: {', '.join(PARTS)}.")
bench, table = Bench("speed"), []
for example in ("batch_cartpole", "batch_pendulum"):
    shutil.copy(ROOT / f"examples/{example}.py", bench.folder)
for name in names:
    if row := PARTS[name](bench):
        print(row, flush=True)
        table.append(row)
if table:
    print("\n| Workload | Peer | Target | Ratio | Steps/s: ours, peer's | Peak MB: ours, peer's |")
    print("|---|---|---|---|---|---|", *table, sep="\n")
