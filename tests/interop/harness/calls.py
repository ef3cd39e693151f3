"""The text of the statements that the tests send."""

from datetime import UTC, datetime, timedelta

CACHE_TABLES = "OPTIMIZE_LAKEHOUSE_ACCELERATOR_CACHE_TABLES"
ICEBERG_VIEWS = "OPTIMIZE_LAKEHOUSE_ACCELERATOR_ICEBERG_VIEWS"
NO_RETENTION_CHECK = "SET icewright.retention_check = off"

# Each operation, in the order in which they run, and the argument that turns it on.
SWITCHES = {
    "compact": "compact_data_files",
    "manifests": "optimize_manifests",
    "stats": "compute_stats",
    "snapshots": "remove_snapshots",
    "orphans": "remove_orphan_files",
}


def ago(**span: float) -> datetime:
    return datetime.now(UTC) - timedelta(**span)


def sweep(*operations: str, procedure: str = CACHE_TABLES, **arguments: object) -> str:
    """A call of a Denodo procedure that does only these operations, or with none named, the default ones."""
    switches = {switch: name in operations for name, switch in SWITCHES.items()} if operations else {}
    return _call(procedure, switches | arguments)


def expire(older_than: object = None, retain_last: int | None = None) -> str:
    return sweep(
        "snapshots", remove_snapshots_older_than=older_than, remove_snapshots_retain_last=retain_last
    )


def remove_orphans(older_than: object = None) -> str:
    return sweep("orphans", remove_orphan_files_older_than=older_than)


def system(procedure: str, table: str, **arguments: object) -> str:
    """A call of one of Spark's procedures."""
    return _call(f"system.{procedure}", {"table": table, **arguments})


def _call(procedure: str, arguments: dict[str, object]) -> str:
    return f"CALL {procedure}({', '.join(f'{k} => {_literal(v)}' for k, v in arguments.items())})"


def _literal(value: object) -> str:
    match value:
        case None:
            return "null"
        case bool() | int():
            return str(value).lower()
        case datetime():
            return f"'{value.isoformat()}'"
        case list():
            return f"array({', '.join(map(_literal, value))})"
        case dict():
            return f"map({', '.join(_literal(str(part)) for pair in value.items() for part in pair)})"
        case _:
            return "'" + str(value).replace("'", "''") + "'"
