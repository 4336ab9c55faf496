"""What can go wrong with MLflow, as short messages that never hold a password."""

import os
import re
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

from tidyrl.core.errors import TidyError, UserError

URI_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
# How long a server may keep silent. MLflow itself would wait for minutes.
PATIENCE_SECONDS = 15


class TrackingError(TidyError):
    """The store could not be reached or written. Its argument is the cause."""

    def __str__(self) -> str:
        return (
            f"MLflow failed: {self.args[0]}\n"
            "Fix the store (see MLFLOW_TRACKING_URI), then run the same command again."
        )


class UnansweredError(TrackingError):
    """The store may only be slow. Its argument is the seconds that were waited."""

    def __str__(self) -> str:
        return str(TrackingError(f"the server gave no answer in {self.args[0]} s."))


@contextmanager
def tracking_errors() -> Iterator[None]:
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except ImportError as error:
        package = (error.name or str(error)).partition(".")[0]
        raise UserError(f"The MLflow store needs a package: {package}. Install it.") from None
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
        if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED"):
            raise TrackingError(
                "the server refused the login (401). Check the user and password in the URI, or "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            ) from None
        raise TrackingError(" ".join(without_passwords(str(error)).split())[:200]) from None


def is_on_server() -> bool:
    return os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")


def password_in(uri: str) -> str:
    match = re.match(r"[\w+]+://[^:/]*:(.*)@", uri, re.DOTALL)
    return match[1] if match else ""


def without_passwords(text: str) -> str:
    for password in filter(None, (password_in(os.environ.get(v, "")) for v in URI_VARIABLES)):
        for spelling in (password, unquote(password), quote(unquote(password), safe="")):
            text = text.replace(f":{spelling}@", ":***@")
    return re.sub(r"(?i)\b(password|pwd)=[^&\s]+", r"\1=***", text)


def in_background(call: Callable[[], Any]) -> Future[Any]:
    """Make a call in a thread which, unlike an executor's, does not keep the process
    from exiting.
    """
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def answer_to(future: Future[Any], seconds: float | None = PATIENCE_SECONDS) -> Any:
    if not wait([future], seconds).done:
        raise UnansweredError(seconds)
    return future.result()
