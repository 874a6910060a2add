"""Keeps the requests that a server sees on disk, and saves them as a trace when it stops."""

from array import array
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from servesim.engine import PS_PER_S
from servesim.engine.log import row_format
from servesim.files.output import refusing_os_errors
from servesim.server.generation import Generation, PromptImages
from servesim.server.names import BASE_MODEL
from servesim.workload.export import write_workload
from servesim.workload.prefixes import numbered
from servesim.workload.requests import Images, Labels, Workload

_COUNTS = ("input", "output", "ids", "priority", "adapter", "session", *PromptImages._fields)
_REQUEST = np.dtype([("arrival_s", "f8"), *((name, "i8") for name in _COUNTS)])
_CANCELLATION = np.dtype([("index", "i8"), ("after_s", "f8")])
_pack_request, _pack_cancellation = row_format(_REQUEST).pack, row_format(_CANCELLATION).pack


class Recording:
    """It is given every request, in order of index."""

    def __init__(self, path: Path, tokens_per_id: int, adapters: tuple[str, ...]) -> None:
        self.path, self._tokens_per_id, self._adapters = path, tokens_per_id, adapters
        folder = path.resolve().parent  # The system's folder for temporary files is often memory.
        with refusing_os_errors(path), ExitStack() as stack:
            files = [stack.enter_context(TemporaryFile(dir=folder)) for _ in range(3)]
            self._requests, self._ids, self._cancellations = files
            self._files = stack.pop_all()

    def add(self, generation: Generation, prefix_ids: list[int]) -> None:
        request = generation.request
        row = _pack_request(
            request.sent_ps / PS_PER_S,
            request.prompt,
            generation.length,
            len(prefix_ids),
            request.priority,
            request.adapter,
            request.session,
            *generation.images,
        )
        with refusing_os_errors(self.path):
            self._ids.write(array("q", prefix_ids))
            self._requests.write(row)

    def add_cancellation(self, index: int, after_ps: int) -> None:
        with refusing_os_errors(self.path):
            self._cancellations.write(_pack_cancellation(index, max(after_ps, 1) / PS_PER_S))

    def save(self) -> int:
        """Returns the number of requests. With none, it writes nothing."""
        with refusing_os_errors(self.path), self._files:
            for file in (self._requests, self._ids, self._cancellations):
                file.seek(0)
            rows = np.frombuffer(self._requests.read(), _REQUEST)
            ids = np.frombuffer(self._ids.read(), np.int64)
            cancellations = np.frombuffer(self._cancellations.read(), _CANCELLATION)
        if not len(rows):
            return 0
        timeout_s = np.full(len(rows), np.inf)
        timeout_s[cancellations["index"]] = cancellations["after_s"]
        images = Images(*(rows[name] for name in Images._fields))
        has_adapters = (rows["adapter"] != BASE_MODEL).any()
        has_sessions = rows["session"].max() < len(rows) - 1
        workload = Workload(
            rows["arrival_s"],
            rows["input"],
            rows["output"],
            # Numbering the hashes leaves nothing against which a guess at a text could be tested.
            prefixes=numbered(ids, rows["ids"], self._tokens_per_id),
            images=images if images.count_.any() else None,
            sessions=Labels(rows["session"]) if has_sessions else None,
            priorities=rows["priority"] if rows["priority"].any() else None,
            adapters=Labels(rows["adapter"], self._adapters) if has_adapters else None,
            timeout_s=timeout_s if len(cancellations) else None,
        )
        write_workload(workload, self.path)
        return len(rows)
