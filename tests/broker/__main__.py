"""`make broker`: a temporary Kafka in the foreground, until Ctrl-C."""

import argparse
import signal
import sys
import time

from tests.broker import Broker, BrokerUnavailableError

parser = argparse.ArgumentParser(prog="python -m tests.broker", description=__doc__)
parser.add_argument("--port", type=int, default=19092)
port = parser.parse_args().port
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    print("Starting Kafka; the first start downloads it.", file=sys.stderr)
    with Broker(port) as broker:
        print(f"Kafka is ready on {broker.bootstrap}. Ctrl-C stops it and deletes its data.")
        sys.stdout.flush()
        while broker.is_running():
            time.sleep(1)
        sys.exit("The broker stopped.")
except (BrokerUnavailableError, OSError) as error:
    sys.exit(f"Cannot run a broker: {error}")
except KeyboardInterrupt:
    pass
