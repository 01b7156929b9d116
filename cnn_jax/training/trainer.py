"""The training loop: steps, validation and checkpoints, from wherever the run last stopped."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cnn_jax import hosts, layers
from cnn_jax.console import log_info
from cnn_jax.data import preprocess
from cnn_jax.data.loader import Batch
from cnn_jax.errors import DivergedError
from cnn_jax.models import network
from cnn_jax.specs import Calibration
from cnn_jax.training import optimizers, output_fingerprint
from cnn_jax.training.evaluate import Evaluation, Evaluator
from cnn_jax.training.history import History
from cnn_jax.training.job import Job
from cnn_jax.training.meter import Meter
from cnn_jax.training.step import State, make_step
from cnn_jax.training.stopping import Stopping
from cnn_jax.training.workdir import Workdir

BASELINE_SCORE = (0.0,)


class Trainer:
    """Trains a job's network.

    Args:
        job: the parts of the run.
        rates: the variables that change, each with its multiplier of the learning rate. By default all do.
        baseline: the validation metrics of the checkpoint of step 0, which has BASELINE_SCORE. A checkpoint
            that is clearly worse is never the best.
        prepare_variables: applied to the variables of step 0 before training.
    """

    def __init__(
        self,
        job: Job,
        rates: dict[network.Path, float] | None = None,
        baseline: dict[str, Any] | None = None,
        prepare_variables: Callable[[network.Variables], network.Variables] = dict,
    ) -> None:
        self.baseline = baseline
        self.prepare_variables = prepare_variables
        self.job, self.rates, train = job, rates, job.settings.train
        self.batch_size = job.devices.train_batch_size(
            train.batch_size, job.loaders["train"].epoch_size, train.accumulate
        )
        self.piece_size = self.batch_size // train.accumulate  # as much as is known to fit in memory
        self.epoch_steps = job.loaders["train"].steps_per_epoch(self.batch_size)
        self.steps = train.epochs * self.epoch_steps
        self.schedule = optimizers.schedule(train, self.steps)
        self.optimizer = optimizers.create(train, self.schedule)
        if rates:
            self.optimizer = optimizers.with_shares(self.optimizer, network.nested(rates)["params"])
        self.evaluator = Evaluator(job.module, job.spec, job.devices)

    def run(self, workdir: Workdir) -> tuple[dict[str, Any], Evaluation]:
        """Train to the end, then measure the checkpoint that was best on validation."""
        checkpoints = self.job.checkpoints
        saved, meter_totals = checkpoints.latest_step, {}
        if step := saved or 0:
            meter_totals = checkpoints.describe(step)[2]["steady"]
            log_info(f"Resuming from step {step:,} of {self.steps:,}")
        with (
            History(workdir, step) as history,
            Meter(step, self.steps, self.batch_size, meter_totals) as meter,
            Stopping(self.job.devices) as stopping,
        ):
            try:
                state = self._initialize() if saved is None else self._restore(step)
                self._train(state, step, history, meter, stopping)
            except DivergedError as error:
                last = checkpoints.latest_step
                kept = f"The checkpoint of step {last} is kept" if last else "No checkpoint was reached"
                raise DivergedError(
                    f"{error} {kept}. In a new workdir, lower train.learning_rate or set train.clip_norm."
                ) from None

        best = checkpoints.best_step
        assert best is not None
        bundle = checkpoints.bundle(best)
        evaluator = self.evaluator.with_calibration(bundle.spec.calibration)
        validation = checkpoints.describe(best)[2]["validation"]
        if "validation" in self.job.loaders and bundle.spec.calibration != Calibration():
            validation = evaluator(bundle.variables, self.job.loaders["validation"], self.piece_size).metrics
        test = evaluator(bundle.variables, self.job.loaders["test"], self.piece_size)
        results = self.job.results(
            test.metrics, validation, best, self.steps, bundle.variables["params"], self.rates, meter.rate
        )
        return results | {"input_share": meter.input_share}, test

    def _train(self, state: State, step: int, history: History, meter: Meter, stopping: Stopping) -> None:
        train = self.job.settings.train
        small_steps = round(train.start_share * self.steps) if train.start_scale < 1 else 0
        small_step, full_step = map(self._step_at, (train.start_scale, 1))
        rate_at, saved_at = jax.jit(self.schedule), time.perf_counter()

        def is_due() -> bool:
            return time.perf_counter() - saved_at >= train.checkpoint_every_seconds

        for epoch in range(step // self.epoch_steps + 1, train.epochs + 1):
            batches = self.job.loaders["train"].shuffled(
                self.batch_size, self.job.settings.seed, epoch, step % self.epoch_steps
            )
            for batch in meter.timed(batches):
                if step == small_steps:
                    meter.expect_compiling()
                state, loss = (small_step if step < small_steps else full_step)(state, batch)
                layers.release_abandoned_memory()
                step += 1
                meter.add(step, loss, f"Epoch {epoch}/{train.epochs}")

                validate = step == self.steps or step % (train.eval_every_epochs * self.epoch_steps) == 0
                stop, log = stopping.asked(), validate or step % train.log_every_steps == 0
                if not (log or stop):
                    continue
                self.job.checkpoints.wait(block=False)
                if log:
                    row = {"loss": meter.mean_loss("row"), "learning_rate": float(rate_at(step - 1))}
                    history.write("train", step, step / self.epoch_steps, row)
                validation = self._validate(state, step, meter, history) if validate else None
                stop = stopping.asked(now=True)
                if validate or stop or hosts.from_leader(is_due):
                    self._save(state, step, validation, meter)
                    saved_at = time.perf_counter()
                if stop:
                    log_info(
                        f"Stopped, and saved step {self.job.checkpoints.latest_step:,} of {self.steps:,}."
                    )
                    raise stopping.exception()
                meter.restart_clock()

    def _step_at(self, scale: float) -> Callable[[State, Batch], tuple[State, jax.Array]]:
        step = make_step(
            self.job.module, self.job.task, self.job.spec.input, self.optimizer, self.job.settings, scale
        )
        return self.job.devices.run(step, donate=True)

    def _validate(self, state: State, step: int, meter: Meter, history: History) -> Evaluation | None:
        train_loss = meter.mean_loss("validation")
        epoch, epochs = step // self.epoch_steps, self.job.settings.train.epochs
        line = f"Epoch {epoch:>{len(str(epochs))}}/{epochs}  train loss {train_loss:.4f}"
        validation = None
        if "validation" in self.job.loaders:
            validation = self.evaluator(state.variables, self.job.loaders["validation"], self.piece_size)
            metrics = validation.metrics
            if not np.isfinite(metrics["loss"]):
                raise DivergedError(f"The validation loss became {metrics['loss']} at step {step}.")
            history.write("validation", step, epoch, metrics)
            line += f"  validation {self.job.task.headline(metrics)}"
        log_info(line)
        return validation

    def _save(self, state: State, step: int, validation: Evaluation | None, meter: Meter) -> None:
        # A step's loss is from before its update, so it does not vouch for the weights after it.
        totals = meter.totals
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(state))):
            raise DivergedError(f"The weights stopped being finite at step {step}.")
        metrics = validation.metrics if validation else None
        batch = output_fingerprint.create_batch(
            self.job.spec.input, self.job.devices.round_up(self.piece_size)
        )
        outputs = output_fingerprint.sample_outputs(self.evaluator.compute_batch(state.variables, batch))
        metadata = {"validation": metrics, "steady": totals, "outputs": outputs}
        calibration = self.job.fit_calibration(validation.outcomes if validation else None)
        score = self._score_checkpoint(step, metrics)
        self.job.save(step, state.variables, state.optimizer, metadata, score, calibration)

    def _score_checkpoint(self, step: int, metrics: dict[str, Any] | None) -> tuple[float, ...] | None:
        """Return the key by which the best checkpoint is chosen. With no keys, the latest is the best."""
        if metrics is None:
            return None
        keeps_best = self.job.settings.train.keep == "best"
        if self.baseline is None:
            return self.job.task.score(metrics) if keeps_best else None
        # The first element ranks the checkpoint above or below BASELINE_SCORE.
        rank = -1 if self.job.task.is_clearly_worse(metrics, self.baseline) else 1
        return (rank, *self.job.task.score(metrics)) if keeps_best else (rank, step)

    def _initialize(self) -> State:
        def initial(seed: int, examples: jax.Array) -> State:
            key = jax.random.fold_in(jax.random.key(seed), 2**31 - 1)  # a number that no step reaches
            variables = network.initialize(
                self.job.module, preprocess.normalize(examples, self.job.spec.input), key
            )
            return State.of(variables, None)._replace(optimizer=self.optimizer.init(variables["params"]))

        seed, replicated = self.job.settings.seed, self.job.devices.replicated
        examples = self.job.loaders["train"].sample(seed).inputs
        state = layers.jit_for_one_call(initial, out_shardings=replicated)(seed, examples)
        if self.job.witness:
            self.job.witness.refuse_probabilities(jax.device_get(state.variables))
        return state

    def _restore(self, step: int) -> State:
        variables = self.job.checkpoints.bundle(step).variables
        state = State.of(variables if step else self.prepare_variables(variables), self.rates)
        replicated = self.job.devices.replicated
        if step:
            optimizer = self.job.checkpoints.optimizer(
                step, jax.eval_shape(self.optimizer.init, state.params)
            )
        else:
            optimizer = layers.jit_for_one_call(self.optimizer.init, out_shardings=replicated)(state.params)
        return hosts.place(state._replace(step=jnp.int32(step), optimizer=optimizer), replicated)
