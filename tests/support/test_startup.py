import subprocess
import sys

LEAVES_A_CYCLE = """
from tidyrl.support.startup import collect_garbage_rarely

class Simulator:
    def __del__(self):
        print("released")

collect_garbage_rarely()
simulator = Simulator()
simulator.itself = simulator
del simulator
"""


def test_garbage_is_still_released_at_exit():
    printed = subprocess.check_output([sys.executable, "-c", LEAVES_A_CYCLE], text=True)
    assert printed == "released\n"
