"""Deleting received images, only as the user's retention rules say."""

import logging
import math
import time

from radharm_daemon.config import Node
from radharm_daemon.core import remove_file
from radharm_daemon.intake.associations import Associations
from radharm_daemon.state.database import Database
from radharm_daemon.state.objects import stored_digests
from radharm_daemon.state.series import deletable_series, note_deleted
from radharm_daemon.state.spool import Spool

log = logging.getLogger(__name__)

DAY = 86400
BATCH = 20
EXPIRED = "the retention rule has deleted its files; send them again"


def apply_retention(database: Database, spool: Spool, options: Node) -> bool:
    """Delete a batch of series, and return whether more may be due. Results and headers stay."""

    def cutoff(days: float | None) -> float:
        return -math.inf if days is None else time.time() - max(days * DAY, options.quiet_seconds)

    finished, unfinished = cutoff(options.keep_images_days), cutoff(options.unfinished_days)
    expired = deletable_series(database, finished=finished, unfinished=unfinished, most=BATCH)
    for uid in expired:
        # Files go first: that works on a full disk, and after a crash the next pass finishes the job.
        for digest in stored_digests(database, uid):
            remove_file(spool.image(digest))
        Associations(spool).forget(uid)
    with database:
        for uid in expired:
            note_deleted(database, uid, EXPIRED)
            log.info("Retention: deleted the files of series %s", uid)
    return len(expired) == BATCH
