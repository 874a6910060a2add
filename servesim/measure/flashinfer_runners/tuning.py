"""FlashInfer's choice among a kernel's tactics."""

import flashinfer

from servesim.measure.runner import Call


def tuned(call: Call) -> Call:
    """Let the autotuner try the tactics, as engines do when they start. It remembers the best."""
    with flashinfer.autotune(True):
        call.run()
    return call
