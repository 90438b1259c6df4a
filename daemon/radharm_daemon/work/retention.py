"""Deleting received images, only as the user's retention rules say."""

import logging
import math
import time

from radharm.runtime.system import remove_file
from radharm_daemon.config import Node
from radharm_daemon.intake.associations import Associations
from radharm_daemon.state.database import Database
from radharm_daemon.state.spool import Spool

log = logging.getLogger(__name__)

DAY = 86400
BATCH = 20
EXPIRED = "the retention rule has deleted its files; send them again"

# A series is in use, and is never deleted, while one of its cases is due, runs, or has a pending delivery.
# It is unfinished, and has a time limit of its own, while it lacks a mask, or one of its cases waits or has
# failed, or a delivery has failed.
_DELETABLE = """
    SELECT uid FROM (
        SELECT series.uid, arrived,
            total(cases.due IS NOT NULL OR cases.state = 'running' OR deliveries.state = 'pending') AS in_use,
            total(cases.state IN ('waiting', 'failed') OR awaits_mask OR deliveries.state = 'failed')
                AS unfinished
        FROM series INDEXED BY stored_series
        LEFT JOIN uses ON uses.series_uid = series.uid
        LEFT JOIN cases ON cases.id = uses.case_id
        LEFT JOIN results ON results.case_id = cases.id AND ended IS NULL
        LEFT JOIN deliveries ON result_id = results.id
        WHERE stored AND NOT dirty AND arrived < max(:finished, :unfinished)
        GROUP BY arrived, series.uid
    )
    WHERE NOT in_use AND arrived < CASE WHEN unfinished THEN :unfinished ELSE :finished END LIMIT :batch
"""


def apply_retention(database: Database, spool: Spool, options: Node) -> bool:
    """Delete a batch of series, and return whether more may be due. Results and headers stay."""

    def cutoff(days: float | None) -> float:
        return -math.inf if days is None else time.time() - max(days * DAY, options.quiet_seconds)

    limits = {
        "finished": cutoff(options.keep_images_days),
        "unfinished": cutoff(options.unfinished_days),
    }
    expired = [row[0] for row in database.execute(_DELETABLE, limits | {"batch": BATCH})]
    for uid in expired:
        # Files go first: that works on a full disk, and after a crash the next pass finishes the job.
        for (digest,) in database.execute(
            "SELECT digest FROM objects WHERE series_uid = ? AND stored", [uid]
        ):
            remove_file(spool.image(digest))
        Associations(spool).forget(uid)
    with database:
        for uid in expired:
            database.execute("UPDATE objects SET stored = 0 WHERE series_uid = ?", [uid])
            database.execute("UPDATE series SET stored = 0, to_resend = NULL WHERE uid = ?", [uid])
            database.execute(
                "UPDATE cases SET state = 'skipped', inputs = '', reason = ?, awaits_mask = 0 "
                "WHERE (state = 'waiting' OR awaits_mask) "
                "AND id IN (SELECT case_id FROM uses WHERE series_uid = ?)",
                [EXPIRED, uid],
            )
            log.info("Retention: deleted the files of series %s", uid)
    return len(expired) == BATCH
