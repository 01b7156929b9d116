"""The flags that name a model and data, which several commands share."""

import os
import sys
from typing import Any

import cnn_jax
from cnn_jax.cli.arguments import Arguments
from cnn_jax.errors import UserError

FLAGS = {
    "model": (
        "",
        "A workdir, a Hugging Face id such as timm/resnet18.a1_in1k, its folder, or a .safetensors file.",
    ),
    "image_size": (
        0,
        "The side that images are brought to, or for masks that of a tile. Default: the model's own.",
    ),
    "white_level": (0.0, "The value of full brightness in the images, such as 16383. Default: inferred."),
    "base": ("", "Only for a LoRA adapter whose source has moved: where that is now."),
    "config": ("", "Only for a model of your own: the config file that defines it."),
}
SPLIT = ("", "train, validation, test, all, or a slice such as test[:10%]. Default: test.")
CLUSTER = {
    "distributed": (
        False,
        "Join the other hosts of a TPU pod or a Slurm job, or those that the next three flags name.",
    ),
    "coordinator": ("", "HOST:PORT of process 0."),
    "processes": (0, "How many there are."),
    "process_id": (-1, "This one's number, from 0."),
}
JSON = (False, "Print JSON.")


def load(args: Arguments) -> "cnn_jax.Model":
    if not args.flags.model:
        raise UserError("No model given. Add --model=WORKDIR, or a name such as timm/resnet18.a1_in1k.")
    options = {name: args.flags[name].value for name in FLAGS.keys() - {"model", "config"}}
    return cnn_jax.load(args.flags.model, module=module(args), **options)


def module(args: Arguments) -> Any:
    """The user's own, if --config names a file that has one."""
    return args.config("scratch").model.get("module") if args.flags.config else None


def join(args: Arguments) -> bool:
    """The cluster, if the flags ask for it. Returns whether this process prints the results."""
    flags = args.flags
    if not flags.distributed:
        if named := [name for name in CLUSTER if name != "distributed" and flags[name].present]:
            raise UserError(f"--{named[0]} is for a cluster. Add --distributed.")
        return True
    number = cnn_jax.join(flags.coordinator, flags.processes, flags.process_id)
    # Gloo and NCCL write to standard output, which is for results only.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return number == 0
