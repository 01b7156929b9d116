"""Training in other processes, as hosts of one cluster on 127.0.0.1 and as victims of signals."""

import json
import os
import socket
import subprocess
import sys
import time

from helpers import ROOT


def start(*words, **environment):
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, **pipes)


def cluster(words_for, hosts=2, devices=2, slurm=False):
    """`words_for` takes the coordinator and a host's number. With `slurm`, each has what `srun` would set."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": str(hosts)}
    job |= {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    return [
        start(
            *words_for(f"127.0.0.1:{port}", host),
            **settings | (job | dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(host)) if slurm else {}),
        )
        for host in range(hosts)
    ]


def commands(*words, hosts=2, devices=2):
    flags = "--distributed", f"--processes={hosts}"
    return cluster(
        lambda at, host: ("-m", "cnn_jax", *words, *flags, f"--coordinator={at}", f"--process_id={host}"),
        hosts,
        devices,
    )


def finish(*processes, timeout=180):
    """Each one's status, stdout and stderr."""
    try:
        printed = [process.communicate(timeout=timeout) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, *texts) for process, texts in zip(processes, printed, strict=True)]


def logged_step(workdir):
    lines = file.read_text().split("\n")[:-1] if (file := workdir / "metrics.jsonl").exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def wait_for_step(process, workdir, step):
    deadline = time.monotonic() + 240
    while logged_step(workdir) < step:
        assert process.poll() is None and time.monotonic() < deadline, finish(process, timeout=1)
        time.sleep(0.002)
