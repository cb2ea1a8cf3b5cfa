"""`init` and then `train`, with no edit and nothing cached but the downloads.

python -m benchmarks.no_edit DATA [init's options]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.commands import CNNCTL, train
from cnnctl.reporting.headline import run_headline

OTHER_SCORES = ("mean_confidence", "r2", "recall", "false_alarm_rate", "pixel_roc_auc")


def main(data: str, *options: str) -> None:
    downloads = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")
    with tempfile.TemporaryDirectory() as folder:
        config = f"{folder}/config.json"
        environment = os.environ | {"XDG_CACHE_HOME": folder, "HF_HOME": downloads}
        start = time.perf_counter()
        command = [*CNNCTL, "init", data, "-o", config, "--json", *options]
        choices = json.loads(subprocess.check_output(command, env=environment))["choices"]
        middle = time.perf_counter()
        result = train(config, environment=environment)
        end = time.perf_counter()
    for subject, choice in choices.items():
        print(f"  {subject}: {choice}")
    headline, whole = run_headline(result), result["test"]
    scores = whole["clean"] or whole
    print(
        f"{data}: {headline.key} {headline.value:.4f} on {headline.samples} samples "
        f"({whole[headline.key]:.4f} with {whole['leaked']} leaked), "
        + "".join(
            f"{key} {scores[key]:.4f}, " for key in OTHER_SCORES if scores.get(key) is not None
        )
        + f"{end - start:.0f} s, of which init took {middle - start:.0f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
