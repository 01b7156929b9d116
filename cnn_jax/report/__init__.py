"""The pages. Here a run's report.html, and in findings.py those of `inspect` and `compare`."""

import json
from typing import Any

from cnn_jax.files import replacing
from cnn_jax.report import charts, examples, mistakes, pages, scores
from cnn_jax.training import history
from cnn_jax.training.evaluate import Evaluation
from cnn_jax.training.job import Job
from cnn_jax.training.workdir import Workdir


def write(
    folder: Workdir, job: Job, test: Evaluation, results: dict[str, Any], told: dict[str, str], command: str
) -> None:
    """`told` is what the run said of its data and its choices, and `command` repeats it."""
    spec, tested = job.spec, job.loaders["test"].source
    page = pages.render(
        "report.html",
        name=folder.path.resolve().name,
        task=spec.task,
        told=told,
        results=results,
        grouped=tested.groups is not None,
        calibrated=job.settings.train.calibrate and "validation" in job.loaders,
        headline=scores.headline(test.metrics),
        by_class=scores.by_class(test.metrics),
        confusion=scores.confusion(test.metrics, spec.classes),
        counts=scores.counts({role: loader.source for role, loader in job.loaders.items()}),
        curves=charts.curves(history.read(folder)),
        calibration="calibration" in test.outcomes and charts.calibration(test.outcomes["calibration"]),
        scatters=charts.scatters(test.outcomes, spec.classes) if spec.task == "regression" else [],
        samples=examples.augmented(job),
        mistakes=mistakes.figures(job, test, results["best_step"]),
        legend=examples.legend(spec) if spec.task == "segmentation" else [],
        command=command,
        config=json.dumps(json.loads(folder.config.read_bytes()), indent=2, ensure_ascii=False),
    )
    with replacing(folder.report) as draft:
        draft.write_bytes(page)
