"""A RunClient in a process of its own, which imports MLflow while the trainer imports torch."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any, cast

from tidyrl.core.errors import TidyError
from tidyrl.support.startup import STOP_SIGNALS, collect_garbage_rarely
from tidyrl.tracking.errors import TrackingError, in_background, without_passwords

if TYPE_CHECKING:
    from tidyrl.tracking.run_client import RunClient

# MLflow imports these at their first use, for which the trainer would wait.
_USED_LATER = ("mlflow.store.tracking.sqlalchemy_store", "mlflow.pyfunc", "onnxruntime")


@contextmanager
def client_beside() -> Iterator["RunClient | None"]:
    """Start a client process for this block.

    Yields None if this process has imported MLflow already.
    """
    if "mlflow" in sys.modules:
        yield None
        return
    process = _ClientProcess()
    try:
        yield cast("RunClient", process)
    finally:
        process.close()


class _ClientProcess:
    """A RunClient in another process, which serves one call at a time."""

    def __init__(self) -> None:
        # multiprocessing would fix its start method, which is for the user's env to choose.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._lock, self._is_idle = threading.Lock(), False

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """Forward a method. The exchange has a thread, so that Ctrl-C leaves no answer unread."""
        return lambda *arguments: in_background(partial(self._call, method, arguments)).result()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        # The user's own modules may have set MLflow's variables by now.
        request = pickle.dumps((dict(os.environ), method, arguments))
        with self._lock:
            self._is_idle = False
            try:
                self._process.stdin.write(request)
                self._process.stdin.flush()
                result, error = pickle.load(self._process.stdout)
            except (EOFError, OSError):
                raise TrackingError(f"its process exited with {self._process.wait()}.") from None
            self._is_idle = True
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._is_idle:  # MLflow may have work left for its exit.
            self._process.communicate(pickle.dumps(None))
        self._process.kill()
        self._process.wait()


def _serve() -> None:
    """Serve calls until the trainer is done or gone, even during a call.

    Signals are the trainer's.
    """
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    collect_garbage_rarely()
    from tidyrl.tracking.run_client import RunClient

    for module in _USED_LATER:
        import_module(module)
    client = RunClient()
    with suppress(EOFError, pickle.UnpicklingError):
        while request := pickle.load(sys.stdin.buffer):
            variables, method, arguments = request
            os.environ.update(variables)
            in_background(partial(_answer, partial(getattr(client, method), *arguments), answers))


def _answer(call: Callable[[], Any], answers: IO[bytes]) -> None:
    """Make a call, and send its result.

    A library's own exception would make the trainer import that library, so it goes as text.
    """
    try:
        answer = pickle.dumps((call(), None))
    except TidyError as error:
        answer = pickle.dumps((None, error))
    except Exception as error:
        failure = RuntimeError(without_passwords(str(error)))
        failure.add_note(without_passwords(traceback.format_exc()))
        answer = pickle.dumps((None, failure))
    answers.write(answer)
    answers.flush()


if __name__ == "__main__":
    _serve()
