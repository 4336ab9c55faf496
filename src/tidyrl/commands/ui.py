"""MLflow's UI on the project's store, in a fifth of the memory and with telemetry off."""

import os
import subprocess
import sys

from tidyrl.support.project import project_root
from tidyrl.tracking.errors import is_on_server
from tidyrl.tracking.pulled import import_pulled_runs
from tidyrl.tracking.store import Store


def ui(port: int) -> None:
    store = Store()
    import_pulled_runs(project_root() / "artifacts")
    if is_on_server():
        print(f"The runs are on a server: {store.how_to_open()}")
        return
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    # As an argument, its password would show in the list of processes.
    os.environ["MLFLOW_BACKEND_STORE_URI"] = store.uri
    options = ["--workers", "1", "--port", str(port)]
    command = [sys.executable, "-m", "mlflow", "ui", *options]
    if (
        sys.platform == "win32"
    ):  # There `exec` would leave the server behind, out of Ctrl-C's reach.
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
