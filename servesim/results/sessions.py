"""The time that each session took."""

from typing import Any

import numpy as np

from servesim.engine import PS_PER_S
from servesim.results.columns import Columns
from servesim.results.latency import latency_figures, statistics
from servesim.results.outcomes import Outcomes
from servesim.workload.requests import Labels


def session_columns(outcomes: Outcomes) -> Columns:
    """A session lasts from its first request to the end of its last, with all its pauses."""
    workload, rows, completed = outcomes.workload, outcomes.rows, outcomes.completed
    sessions = workload.sessions or Labels(np.arange(len(workload)))
    order = np.argsort(sessions.codes, kind="stable")
    codes, firsts = np.unique(sessions.codes[order], return_index=True)

    def of_each(values: np.ndarray, join: np.ufunc = np.add, kind: type = np.int64) -> np.ndarray:
        return np.asarray(join.reduceat(values[order], firsts, dtype=kind))

    columns = {"session": codes}
    if names := sessions.names:
        columns["session"] = np.array([names[code] or code for code in codes.tolist()], object)
    if classes := workload.classes:
        columns["class"] = np.array(classes.names)[classes.codes[workload.session_starts]]
    start_s = of_each(rows["sent_ps"], np.minimum) / PS_PER_S
    return columns | {
        "start_s": start_s,
        "duration_s": of_each(rows["finish_ps"], np.maximum) / PS_PER_S - start_s,
        "request_time_s": of_each(rows["finish_ps"] - rows["sent_ps"], kind=float) / PS_PER_S,
        "requests": np.diff(firsts, append=len(order)),
        "completed": of_each(completed),
        **({} if outcomes.meets_slo is None else {"met_limits": of_each(outcomes.meets_slo)}),
        "input_tokens": of_each(workload.input_tokens * completed),
        "output_tokens": of_each(workload.output_tokens * completed),
        "prefix_hit_tokens": of_each(rows["hit_tokens"] * completed),
    }


def session_figures(sessions: Columns) -> dict[str, Any]:
    """Durations are of the sessions whose requests all completed, as a failure cuts one short."""
    whole = sessions["duration_s"][sessions["completed"] == sessions["requests"]]
    counts = {"count": len(sessions["session"]), "completed": len(whole)}
    return counts | latency_figures("duration_s", statistics(whole))
