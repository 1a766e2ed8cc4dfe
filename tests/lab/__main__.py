"""python -m tests.lab up 2|3      start that Airflow afresh and run its scenarios; the live tests reuse it
python -m tests.lab record 2|3  save its replies in tests/recorded, for the quick tests
python -m tests.lab down        stop everything

For another release, give it and the last day for its dependencies: OPSKIT_LAB_3="3.0.6 2025-09-01".
"""

import sys

from tests.lab import postgres
from tests.lab.airflow import RELEASES, Airflow
from tests.lab.record import record

match sys.argv[1:]:
    case ["up", major]:
        airflow = Airflow(major)
        airflow.start()
        airflow.play()
        print(f"export OPSKIT_SOURCE={airflow.url} OPSKIT_USERNAME=viewer OPSKIT_PASSWORD=viewer")
    case ["record", major]:
        record(Airflow(major))
    case ["down"]:
        for major in RELEASES:
            Airflow(major).stop()
        postgres.stop()
    case _:
        sys.exit(__doc__)
