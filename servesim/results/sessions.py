"""The time that each session took."""

from typing import Any

import numpy as np
import pandas as pd

from servesim.engine import PS_PER_S
from servesim.results.latency import latency_figures, statistics
from servesim.results.outcomes import Outcomes
from servesim.workload.requests import Labels


def session_frame(outcomes: Outcomes) -> pd.DataFrame:
    """A session lasts from its first request to the end of its last, with all its pauses."""
    workload, rows, completed = outcomes.workload, outcomes.rows, outcomes.completed
    sessions = workload.sessions or Labels(np.arange(len(workload)))
    requests = pd.DataFrame(
        {
            "start_s": rows["sent_ps"] / PS_PER_S,
            "end_s": rows["finish_ps"] / PS_PER_S,
            "request_time_s": (rows["finish_ps"] - rows["sent_ps"]) / PS_PER_S,
            "requests": 1,
            "completed": completed,
            **({} if outcomes.meets_slo is None else {"met_limits": outcomes.meets_slo}),
            "input_tokens": workload.input_tokens * completed,
            "output_tokens": workload.output_tokens * completed,
            "prefix_hit_tokens": rows["hit_tokens"].astype(np.int64) * completed,
        }
    )
    totals = dict.fromkeys(requests.columns, "sum") | {"start_s": "min", "end_s": "max"}
    frame = requests.groupby(sessions.codes).agg(totals)
    frame.insert(1, "duration_s", frame.pop("end_s") - frame["start_s"])
    if classes := workload.classes:
        frame.insert(0, "class", np.array(classes.names)[classes.codes[workload.session_starts]])
    names = (
        [sessions.names[code] or code for code in frame.index] if sessions.names else frame.index
    )
    frame.insert(0, "session", names)
    return frame


def session_figures(frame: pd.DataFrame) -> dict[str, Any]:
    """Durations are of the sessions whose requests all completed, as a failure cuts one short."""
    whole = frame["duration_s"][frame["completed"] == frame["requests"]].to_numpy()
    counts = {"count": len(frame), "completed": len(whole)}
    return counts | latency_figures("duration_s", statistics(whole))
