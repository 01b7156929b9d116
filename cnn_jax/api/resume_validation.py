"""Checks that a workdir is resumed, or reported as finished, only with its original data and code."""

import json
from collections.abc import Mapping
from typing import Any

from cnn_jax import hosts
from cnn_jax.api import stored
from cnn_jax.checkpoints import Checkpoints, Stored
from cnn_jax.data import legacy_splits
from cnn_jax.data.leakage import PreparedSplits
from cnn_jax.data.manifest import Manifest
from cnn_jax.errors import UserError
from cnn_jax.models import code_fingerprint
from cnn_jax.training.workdir import Workdir, identifying


def find_previous_run(workdir: Workdir) -> Stored | None:
    return stored.from_workdir(workdir, "resumable") if workdir.stored_config() else None


def check_same_data(
    workdir: Workdir,
    previous: Stored | None,
    provenance: Mapping[str, Any],
    prepared: PreparedSplits,
    pixel_statistics: list[float],
) -> None:
    """Raise if the workdir's run has other examples, labels or splits than `provenance` and `prepared`."""
    config = workdir.stored_config()
    if config is None:
        return
    old_source = config["data"]["source"]
    new_source = provenance["data"]["source"]
    changes = ""
    is_same = old_source == new_source
    if previous:
        manifest = Manifest.from_arrays(previous.load_manifest())
        changes = manifest.describe_changes(prepared.manifest, prepared.splits.by_role)
        is_same = previous.run["fingerprint"] == provenance["fingerprint"]
        if not manifest.splits:
            is_same &= legacy_splits.has_same_pixel_statistics(previous.run, pixel_statistics)
    if is_same and not changes:
        return
    description = f"{old_source}, not {new_source}"
    if old_source == new_source:
        description = f"{old_source} as it was before it changed"
    if changes and (is_same or old_source == new_source):
        description += f"; {changes}"
    raise UserError(f"{workdir} holds a run on other data ({description}). Choose another --workdir.")


def check_same_code(workdir: Workdir, previous: Stored | None, module: Any, code: Mapping[str, str]) -> None:
    """Raise if `module`, whose fingerprint is `code`, is not the model that the workdir's run trained."""
    if previous is None:
        return
    if code_fingerprint.is_comparable(previous.run.get("code")):
        is_same = previous.run["code"] == code
    else:
        is_same = stored.has_recorded_outputs(previous, module, train=True)
    if not is_same:
        raise UserError(
            f"{workdir} holds a run of {previous.architecture.name} as it was before its code changed. "
            "Choose another --workdir."
        )


def check_result_checkpoint(workdir: Workdir, checkpoints: Checkpoints, results: Mapping[str, Any]) -> None:
    """Raise if the checkpoint that a finished run's `results` describe is missing or damaged."""
    step = results["best_step"]
    if not hosts.from_leader((workdir.checkpoints / str(step)).is_dir):
        raise UserError(
            f"{workdir} holds the results of a run, but not its checkpoint of step {step}. Restore it, "
            f"or remove {workdir.results.name} to train again from what remains."
        )
    checkpoints.bundle(step)


def check_hosts_agree(record: dict[str, Any], fingerprint: str) -> None:
    """Hosts with different settings or data would deadlock, or train on a mixture."""
    values = identifying(json.loads(json.dumps(record))) | {"data": fingerprint}
    values |= {key: record["train"][key] for key in ("log_every_steps", "remat")}
    values["resident_gb"] = record["data"]["resident_gb"]
    primary_values, *other_values = hosts.from_all(lambda: values)
    for host, host_values in enumerate(other_values, 1):
        different_keys = [key for key in primary_values if primary_values[key] != host_values.get(key)]
        if different_keys:
            raise UserError(
                f"Hosts 0 and {host} differ in their {different_keys[0]}. Run the same command on all."
            )
