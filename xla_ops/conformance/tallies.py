"""Remembers the tally of each outcome of a case, so that the same bits are not judged twice.

The files lie in a folder that `workers.cache` gives to the workers, and which holds only what this
very code has made.
"""

import hashlib
import os
import pickle
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from xla_ops.conformance.cases import Case
from xla_ops.conformance.config import Config
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.metrics.forward_bound import ForwardBound
from xla_ops.engine.metrics.metric import Focus, Metric
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.outcome import Outcome

VARIABLE = "XLA_OPS_TALLIES"


def remembering(experiment: Experiment, case: Case, config: Config) -> Experiment:
    """The experiment of a case, to be held against the config's budget for it and no other."""
    folder = os.environ.get(VARIABLE)
    # Other metrics, and that of a gradient, also ask the device, or depend on earlier outcomes.
    if (
        not folder
        or case.gradient is not None
        or not isinstance(experiment.metric, Ulps | ForwardBound)
    ):
        return experiment

    def tally_of(metric: Metric, outcome: Outcome, focus: Focus) -> Tally:
        path = Path(folder, _key(outcome, (case, config.digest, focus.found, focus.marks)))
        # Another worker may have been ended while it wrote.
        with suppress(OSError, zlib.error):
            return pickle.loads(zlib.decompress(path.read_bytes()))
        tally = metric.tally(outcome, focus)
        with suppress(OSError):
            path.write_bytes(zlib.compress(pickle.dumps(tally), 1))
        return tally

    return replace(experiment, tally_of=tally_of)


def _key(outcome: Outcome, circumstances: object) -> str:
    arrays = [*outcome.operands, outcome.got, outcome.places]
    layout = [(array.dtype, array.shape) for array in arrays], outcome.shape, outcome.repeat
    digest = hashlib.sha256(repr((circumstances, layout)).encode())
    for array in arrays:
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()
