"""The deliveries of results to outputs. Each is pending, sent, failed or cancelled."""

import time
from collections.abc import Collection, Iterable
from typing import TypedDict

from radharm_daemon.state.database import Database, column, exists, insert, one_row, rows, update, value


class DeliveryRow(TypedDict):
    """One result for one output, which is named by its plugin, a space, and a digest of its options."""

    id: int
    result_id: int
    route: str
    output: str
    state: str
    reason: str
    attempts: int
    due: float


_UNDELIVERED = "state IN ('pending', 'failed')"
_OF_CASE = "result_id IN (SELECT id FROM results WHERE case_id = ?)"


def deliveries_of(database: Database, result_id: int) -> list[DeliveryRow]:
    return rows(DeliveryRow, database, "SELECT * FROM deliveries WHERE result_id = ?", result_id)


def undelivered(database: Database, route: str) -> list[DeliveryRow]:
    return rows(DeliveryRow, database, f"SELECT * FROM deliveries WHERE {_UNDELIVERED} AND route = ?", route)


def any_undelivered(database: Database) -> bool:
    return exists(database, f"SELECT 1 FROM deliveries WHERE {_UNDELIVERED}")


def count_deliveries(database: Database, state: str) -> int:
    return int(value(database, "SELECT count(*) FROM deliveries WHERE state = ?", state))


def was_sent(database: Database, result_id: int, output: str) -> bool:
    query = "SELECT 1 FROM deliveries WHERE result_id = ? AND output = ? AND state = 'sent'"
    return exists(database, query, result_id, output)


def first_due_delivery(database: Database, by: float) -> DeliveryRow | None:
    """Of those due at the same time, the one tried least goes first, so that none can block the rest."""
    query = "SELECT * FROM deliveries WHERE state = 'pending' AND due <= ? ORDER BY due, attempts, id LIMIT 1"
    return one_row(DeliveryRow, database, query, by)


def queue_deliveries(database: Database, result_id: int, route: str, outputs: Iterable[str]) -> None:
    """Queue a result for those of the outputs that neither have it nor wait for it."""
    query = "SELECT output FROM deliveries WHERE result_id = ? AND state != 'cancelled'"
    for output in set(outputs).difference(column(database, query, result_id)):
        delivery = {"result_id": result_id, "route": route, "output": output}
        insert(database, "deliveries", delivery | {"state": "pending", "due": time.time()})


def end_delivery(database: Database, number: int, state: str, reason: str = "") -> None:
    update(database, "deliveries", number, {"state": state, "reason": reason})


def cancel_unsent(database: Database, result_id: int) -> None:
    query = "UPDATE deliveries SET state = 'cancelled' WHERE result_id = ? AND state != 'sent'"
    database.execute(query, [result_id])


def note_failed_attempt(database: Database, number: int, reason: str, *, final: bool) -> None:
    """Count an attempt, unless the delivery was cancelled meanwhile."""
    database.execute(
        "UPDATE deliveries SET state = ?, reason = ?, attempts = attempts + 1 "
        "WHERE id = ? AND state = 'pending'",
        ["failed" if final else "pending", reason, number],
    )


def pause_output(database: Database, route: str, output: str, until: float) -> None:
    query = "UPDATE deliveries SET due = ? WHERE state = 'pending' AND route = ? AND output = ?"
    database.execute(query, [until, route, output])


def resume_deliveries(database: Database, case_id: int, failed_for: str) -> None:
    """Queue again those of a case's failed deliveries whose reason holds the text `failed_for`."""
    query = f"""
        UPDATE deliveries INDEXED BY deliveries_by_result
        SET state = 'pending', reason = '', attempts = 0, due = ?
        WHERE state = 'failed' AND instr(reason, ?) AND {_OF_CASE}
    """
    database.execute(query, [time.time(), failed_for, case_id])


def deliver_again(database: Database, now: float, case_ids: Collection[int] | None = None) -> int:
    """Queue all that is undelivered, or that of some cases. Return how many deliveries that is."""
    query = f"UPDATE deliveries SET state = 'pending', attempts = 0, due = ? WHERE {_UNDELIVERED}"
    if case_ids is None:
        return database.execute(query, [now]).rowcount
    return database.executemany(f"{query} AND {_OF_CASE}", [(now, case) for case in case_ids]).rowcount
