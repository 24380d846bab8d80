"""Checks the cases whose ids a JSON file lists, and prints the seconds and the verdict of each."""

import json
import sys
from pathlib import Path

from xla_ops.conformance.workers.run import Options, start

wanted = set(json.loads(Path(sys.argv[1]).read_text()))
with start(Options()) as run:
    run.jobs = [job for job in run.jobs if job.case.id in wanted]
    results = run.execute().results
print(json.dumps({r.id: [r.seconds, r.verdict, r.outputs_digest] for r in results}))
