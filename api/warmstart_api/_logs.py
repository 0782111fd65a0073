"""One line for each event, with the job's id where there is one."""

import logging
import time

log = logging.getLogger("warmstart_api")


class _OneLine(logging.Formatter):
    """Escapes control characters, so that a job's text cannot forge lines or drive a terminal."""

    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    log.setLevel(level.upper())


def log_job(job_id: str, event: str, level: int = logging.INFO) -> None:
    log.log(level, "job=%s %s", job_id, event)
