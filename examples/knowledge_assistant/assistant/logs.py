"""Part 6: one log line a request, made only of words that we chose."""

import logging
import time

from assistant.contract import Ask, Json, Mode

log = logging.getLogger("assistant")


def logged(ask: Ask) -> Ask:
    def ask_and_log(question: str, mode: Mode) -> Json:
        started, status = time.monotonic(), "interrupted"
        try:
            result = ask(question, mode)
            status = result["status"]
            return result
        except Exception as error:
            status = type(error).__name__
            raise
        finally:
            log.info("mode=%s status=%s ms=%d", mode, status, (time.monotonic() - started) * 1000)

    return ask_and_log
