"""Starting tidyrl's processes as forks of a server that has imported the large libraries.

Importing torch and MLflow is most of what a short process costs. While the tests run, `python` is
a script that hands its command, folder, variables and streams to such a server. It then stands
in for the fork: it passes signals on, and exits as the fork does. The fork imports tidyrl itself.

The fork is not the caller's child, and has none of its limits. A test that depends on either, or
on how a process starts, is marked `fresh_python`.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys

TRAINING = "gymnasium hydra numba onnx onnxruntime pydantic.dataclasses rich.progress torch.onnx"
TRACKING = "matplotlib.figure mlflow.pyfunc mlflow.store.tracking.sqlalchemy_store scipy.stats"
LIBRARIES = {"training": TRAINING.split(), "tracking": TRAINING.split() + TRACKING.split()}
# The server for each module or script. A trainer must lack MLflow, to start its client process.
SERVER_OF = {
    "tidyrl": "training",
    "tidyrl.stages.retrain": "training",
    "tidyrl.tracking.client_process": "tracking",
    "ranks.py": "training",
    "train.py": "training",
    "build_env.py": "tracking",
    "evaluate.py": "tracking",
    "export.py": "tracking",
}
FORWARDED = ("SIGINT", "SIGTERM", "SIGUSR2")


def write_launchers(folder):
    """Write the scripts `python` and `tidyrl`, for PATH."""
    python = f"exec '{sys.executable}' -IS '{__file__}' ask '{folder}'"
    for name, command in (("python", python), ("tidyrl", f"{python} -P -m tidyrl")):
        (folder / name).write_text(f'#!/bin/sh\n{command} "$@"\n')
        (folder / name).chmod(0o755)


def ask(folder, *arguments):
    """Have a server run Python with these arguments, if it is one of SERVER_OF."""
    program = next((word for word in arguments if word not in ("-P", "-m")), "")
    if not (server := SERVER_OF.get(os.path.basename(program))):
        os.execv(sys.executable, [sys.executable, *arguments])
    if program == "tidyrl" and "train" not in arguments:
        server = "tracking"
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"{folder}/{server}.socket")
    request = {"arguments": arguments, "folder": os.getcwd(), "variables": dict(os.environ)}
    socket.send_fds(connection, [b" "], [0, 1, 2])
    connection.sendall(json.dumps(request).encode() + b"\n")
    answers = connection.makefile()
    fork = int(answers.readline())
    for name in FORWARDED:
        signal.signal(signal.Signals[name], lambda number, _: os.kill(fork, number))
    sys.exit(int(answers.readline()))


def serve(folder, server):
    """Fork for each request, until stdin closes. Returns only in a fork, with its request."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/{server}.socket")
        listener.listen()
        gc.disable()
        for module in LIBRARIES[server]:
            importlib.import_module(module)
        sys.modules["numba"].njit(lambda: 0)()  # Its first call loads the rest of it.
        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    listener.close()
                    return supervise(connection)
    os._exit(0)


def supervise(connection):
    """Fork the process that does the work, and kill it if its stand-in is killed."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    fork = os.fork()
    for number, stream in enumerate(streams):
        if not fork:
            os.dup2(stream, number)
        os.close(stream)
    if not fork:
        return request
    connection.sendall(b"%d\n" % fork)
    if connection in select.select([connection, os.pidfd_open(fork)], [], [])[0]:
        os.kill(fork, signal.SIGKILL)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    connection.sendall(b"%d\n" % (code if code >= 0 else 128 - code))
    os._exit(0)


def run(arguments, folder, variables):
    """Do what a new Python would with these arguments."""
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.modules["numba"].config.reload_config()
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()
    options = [word for word in arguments[:2] if word in ("-P", "-m")]
    sys.argv = arguments[len(options) :]
    paths = [path for path in variables.get("PYTHONPATH", "").split(os.pathsep) if path]
    if "-P" not in options:
        paths.insert(0, folder if "-m" in options else os.path.dirname(sys.argv[0]))
    sys.path[:0] = map(os.path.abspath, paths)
    if "-m" in options:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


def be_server(folder, server):
    """Serve requests, and in each fork run the command and exit with its code.

    A fork exits right after its atexit functions, as C++ destructors would wait for lost threads.
    """
    code = 1

    @atexit.register
    def leave():
        sys.stdout.flush()
        os._exit(code)

    sys.executable = f"{folder}/python"
    try:
        run(**serve(folder, server))
        code = 0
    except SystemExit as end:
        code = 1 if isinstance(end.code, str) else end.code or 0
        raise


if __name__ == "__main__":
    {"ask": ask, "serve": be_server}[sys.argv[1]](*sys.argv[2:])
