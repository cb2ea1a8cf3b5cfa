"""What `tune` prints."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from cnnctl.core.text import counted, quoted
from cnnctl.figures.tables import format_table
from cnnctl.reporting.scores import score_table


def format_tuning(result: Mapping[str, Any]) -> str:
    """Write the best trial beside the config as it was given, and what has changed."""
    best, original, path = result["best"], result["original"], result["config"]
    if not best:
        return f"Wrote {path}, with the settings unchanged."
    states = Counter(trial["state"] for trial in result["history"])
    counts = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
    counts = counts.replace("pruned", "given up early")
    trials = {"as given": original} | ({"tuned": best} if best["changes"] else {})
    scores = {name: trial["scores"] for name, trial in trials.items() if trial["scores"]}
    lines = [
        f"{counted(result['trials'], 'trial')} ({counts}), scored on "
        f"{counted(best['scores']['samples'], 'left-out sample')} of the training part in "
        f"{counted(result['folds'], 'fold')}.",
        score_table("", scores, [key for key in best["scores"] if key != "samples"]),
    ]
    if changes := best["changes"]:
        rows = [[f"  {place}", json.dumps(value)] for place, value in changes.items()]
        lines += [f"Wrote {path}, with these changes:", format_table(rows, left=(0, 1))]
        lines += ["The tuned scores are optimistic, as the trial was chosen by them."]
    else:
        lines += [f"Wrote {path} unchanged: no trial was clearly better."]
    return "\n".join(
        [*lines, "For scores on the test part:", f"  cnnctl train {quoted(str(path))}"]
    )
