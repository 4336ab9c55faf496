"""Keeping an MLflow store whole when its folder moves. MLflow itself offers no way."""

import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath

# Every column in which MLflow keeps an absolute path to artifacts.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)


def relocate_store(database: Path) -> None:
    """If the project has moved, point the store's absolute paths at the mlruns/ beside it."""
    if not database.exists() or not database.stat().st_size:
        return
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for (location,) in connection.execute(
            "SELECT artifact_location FROM experiments"
        ).fetchall():
            old = PureWindowsPath(location)  # which reads the paths of every system
            new = database.parent / "mlruns" / old.name
            if old.parent.name != "mlruns" or Path(location) == new or not new.exists():
                continue
            # MLflow lowers a drive's letter in some columns, and not in others.
            for table, column in _PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/' "
                    "COLLATE NOCASE",
                    {"old": location, "new": str(new)},
                )
