import logging

from grpc._cython.cygrpc import ExecuteBatchError

from broker.config.telemetry import Telemetry
from broker.telemetry.logs import logging_to_standard_error


def test_a_caller_that_goes_away_is_no_error_of_the_brokers(capfd):
    log, level = logging.getLogger("grpc._cython.cygrpc"), logging.getLogger("broker").level
    with logging_to_standard_error(Telemetry(log_format="json")):
        log.error("the caller has gone", exc_info=ExecuteBatchError())
        log.error("something else", exc_info=ValueError())
    logging.getLogger("broker").setLevel(level)
    logging.captureWarnings(False)
    [line] = capfd.readouterr().err.splitlines()
    assert "something else" in line
