"""Triggers that keep `counts` and `node.worked_at`, so that no writer can forget and no reader counts.

They are no part of a migration: they are removed before each one, and made again after it.
"""

from sqlalchemy import Connection

_KEY = "state, place, outcome, flag"
_NOW = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400.0",
    "postgresql": "date_part('epoch', statement_timestamp())",
}
_FINISHED = "OLD.state = 'working' AND NEW.state IN ('done', 'failed')"


def _key_of(row: str) -> str:
    return f"{row}.state, {row}.place, coalesce({row}.outcome, ''), coalesce({row}.flag, '')"


def _add(rows: str) -> str:
    return (
        f"INSERT INTO counts ({_KEY}, number) {rows} "
        f"ON CONFLICT ({_KEY}) DO UPDATE SET number = counts.number + excluded.number;"
    )


def _sqlite() -> list[str]:
    one_more, one_less = _add(f"VALUES ({_key_of('NEW')}, 1)"), _add(f"VALUES ({_key_of('OLD')}, -1)")
    worked = f"UPDATE node SET worked_at = {_NOW['sqlite']};"
    triggers = {
        "added": f"INSERT ON cases BEGIN {one_more} END",
        "removed": f"DELETE ON cases BEGIN {one_less} END",
        "changed": f"UPDATE OF {_KEY} ON cases BEGIN {one_less} {one_more} END",
        "graded": f"UPDATE OF state ON cases WHEN {_FINISHED} BEGIN {worked} END",
        "built": f"DELETE ON changes BEGIN {worked} END",
    }
    return [f"CREATE TRIGGER count_{name} AFTER {rest}" for name, rest in triggers.items()]


def _postgresql() -> list[str]:
    """Once for each statement: a row that one transaction updates many times gets slower each time."""
    gained, lost = (
        f"SELECT {_KEY}, {sign} AS step FROM {rows}" for sign, rows in ((1, "fresh"), (-1, "gone"))
    )

    def count(steps: str) -> str:
        sums = f"SELECT {_key_of('c')}, sum(step) FROM ({steps}) c GROUP BY 1, 2, 3, 4 HAVING sum(step) <> 0"
        return _add(sums)

    worked = f"UPDATE node SET worked_at = {_NOW['postgresql']};"
    triggers = {
        "added": ("INSERT ON cases REFERENCING NEW TABLE fresh", count(gained)),
        "removed": ("DELETE ON cases REFERENCING OLD TABLE gone", count(lost)),
        "changed": (
            "UPDATE ON cases REFERENCING OLD TABLE gone NEW TABLE fresh",
            count(f"{gained} UNION ALL {lost}"),
        ),
        "graded": (f"UPDATE OF state ON cases FOR EACH ROW WHEN ({_FINISHED})", worked),
        "built": ("DELETE ON changes FOR EACH ROW", worked),
    }
    return [
        f"CREATE FUNCTION count_{name}() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN {body} RETURN NULL; END $$; "
        f"CREATE TRIGGER count_{name} AFTER {when} EXECUTE FUNCTION count_{name}()"
        for name, (when, body) in triggers.items()
    ]


def remove(db: Connection) -> None:
    drop = (
        "DROP TRIGGER IF EXISTS {}" if db.dialect.name == "sqlite" else "DROP FUNCTION IF EXISTS {} CASCADE"
    )
    for name in ("added", "removed", "changed", "graded", "built"):
        db.exec_driver_sql(drop.format(f"count_{name}"))


def install(db: Connection) -> None:
    """Count every case once, and keep count from now on."""
    db.exec_driver_sql("DELETE FROM counts")
    db.exec_driver_sql(_add(f"SELECT {_key_of('cases')}, count(*) FROM cases WHERE true GROUP BY 1, 2, 3, 4"))
    for statement in _sqlite() if db.dialect.name == "sqlite" else _postgresql():
        db.exec_driver_sql(statement)
