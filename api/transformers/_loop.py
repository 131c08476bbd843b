"""transformers' training loop, made to go on exactly as it would have, and to heed SIGTERM."""

import contextlib
import dataclasses
import functools
import os
import statistics
from typing import Any

import transformers
from transformers.trainer_jit_checkpoint import JITCheckpointCallback

from blobnet.base.errors import warn
from blobnet.db.runs.preemption import Preemption
from blobnet.transformers import _callbacks, _streams
from blobnet.transformers._batches import Batches
from blobnet.transformers._folders import Folder
from blobnet.transformers._job import Job
from blobnet.transformers._progress import Cursor, Layout, Progress
from blobnet.transformers._steps import CheckedFolder
from blobnet.transformers._weights import Weights


@dataclasses.dataclass
class Call:
    """What is kept during a call of `train`. It is one attribute, since subclasses have many."""

    job: Job
    weights: Weights
    folder: Folder | None = None
    progress: Progress | None = None
    preemption: Preemption | None = None
    resumed: CheckedFolder | None = None
    # Of that step: where it stood, and what was this rank's own, until that has been put back.
    cursor: Cursor | None = None
    own: dict[str, Any] | None = None
    has_replayed: bool = False

    @property
    def record(self) -> dict[str, Any]:
        """That of the step that is resumed, if it is one of ours."""
        return {} if self.resumed is None else self.resumed.record or {}


class _ExactLoop(transformers.Trainer):  # type: ignore[misc]
    control: Any
    _total_loss_scalar: float
    _globalstep_last_logged: int

    @functools.cached_property
    def _blobnet(self) -> Call:
        return Call(job := Job(self.args.world_size), Weights(job))

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> Any:
        call = self._blobnet
        if call.progress is None or (batches := call.progress.batches) is None:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        if call.has_replayed:
            self._restore_streams()
        count = batches.count
        samples = super().get_batch_samples(batches.of(epoch_iterator), num_batches, device)
        if batches.count > count:
            call.progress.step_at_last_batch = self.state.global_step
        return samples

    def _shared_loop_state(self) -> dict[str, Any]:
        progress = self._blobnet.progress
        if progress is None or progress.batches is None:
            return {}
        is_stopping = self.control.should_training_stop
        cursor = progress.cursor(self.state.global_step, is_stopping=is_stopping)
        return {
            "cursor": cursor and tuple(cursor),
            "layout": tuple(progress.layout),
            "log": {
                "losses": self._blobnet.job.group.gather(self._tr_loss.item, "saving"),
                "total_loss": self._total_loss_scalar,
                "last_step": self._globalstep_last_logged,
                "first_step": progress.first_step,
                "seconds": progress.seconds,
                "grad_norm": _number(progress.grad_norm),
                "learning_rate": _number(progress.learning_rate),
            },
        }

    def _own_loop_state(self) -> dict[str, Any]:
        progress = self._blobnet.progress
        return {
            "host": _streams.on_host(),
            "devices": _streams.on_devices(self.args),
            "batches": progress and progress.batches and progress.batches.place(),
        }

    def _init_training_state(
        self, max_steps: int, num_update_steps_per_epoch: int, *rest: Any
    ) -> tuple[int, int]:
        """Give the epoch to begin with, and how many of its batches are done."""
        epoch, done = super()._init_training_state(max_steps, num_update_steps_per_epoch, *rest)
        call, args, step = self._blobnet, self.args, self.state.global_step
        # Where the data has no length, the whole schedule counts as one epoch.
        steps = None if num_update_steps_per_epoch == max_steps else num_update_steps_per_epoch
        layout = Layout(
            args.world_size, self._train_batch_size, args.gradient_accumulation_steps, steps
        )
        call.progress, call.cursor = Progress(step, layout, first_step=step), None
        if args.ignore_data_skip or "layout" not in call.record:
            return epoch, done
        saved = Layout(*call.record["layout"])
        if not layout.has_the_steps_of(saved):
            warn(
                "The size of a step's batch or of the data is not what it was, so this run will "
                "not see the examples that an unbroken one would."
            )
        if args.dataloader_persistent_workers and args.device.type == "cpu":
            warn(
                "A loader with persistent workers draws a seed only when it starts, so the random "
                "numbers of this run may differ from those of an unbroken one."
            )
        if call.record["cursor"] is None or not layout.has_the_batches_of(saved):
            return epoch, done
        call.cursor = Cursor(*call.record["cursor"])
        return call.cursor.epoch, call.cursor.batches

    def _load_callback_state(self) -> None:
        super()._load_callback_state()
        # What it asked for at that step has been done.
        self.control = transformers.TrainerControl()
        _callbacks.restore(self.callback_handler.callbacks, self.state.stateful_callbacks)

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if self._blobnet.record:
            self._restore_streams()
        elif checkpoint is not None:
            rank = f"_{self.args.process_index}" if self.args.world_size > 1 else ""
            if not os.path.isfile(path := os.path.join(checkpoint, f"rng_state{rank}.pth")):
                warn(f"There is no {path}, so the random generators start afresh.")
            super()._load_rng_state(checkpoint)

    def _restore_streams(self) -> None:
        own, self._blobnet.own = self._blobnet.own, None
        if own is not None:
            _streams.set_on_host(own["host"])
            _streams.set_on_devices(self.args, own["devices"])

    def _restore_log(self, progress: Progress) -> None:
        """The loop resets these after it has loaded everything else."""
        if (log := self._blobnet.record.get("log")) is None:
            return
        group, losses = self._blobnet.job.group, log["losses"]
        is_alike = len(losses) == group.size
        self._tr_loss.fill_(losses[group.rank] if is_alike else statistics.fmean(losses))
        self._total_loss_scalar, self._globalstep_last_logged = log["total_loss"], log["last_step"]
        progress.first_step, progress.seconds_before = log["first_step"], log["seconds"]
        progress.grad_norm, progress.learning_rate = log["grad_norm"], log["learning_rate"]

    def _evaluate(self, trial: Any, ignore_keys_for_eval: Any, skip_scheduler: bool = False) -> Any:
        call = self._blobnet
        # That of `eval_on_start` would be one more in the log, and would try a callback's patience.
        if skip_scheduler and call.resumed and call.progress and call.progress.batches is None:
            return {}
        return super()._evaluate(trial, ignore_keys_for_eval, skip_scheduler)

    def _run_epoch(self, **loop: Any) -> None:
        progress = self._blobnet.progress
        assert progress is not None
        is_resuming = self._blobnet.resumed is not None and progress.batches is None
        done = loop["steps_trained_in_current_epoch"] if is_resuming else 0
        if is_resuming:
            self._restore_log(progress)
        if is_resuming and not done:
            self._load_rng_state(loop["resume_from_checkpoint"])
        progress.epoch, progress.batches_in_epoch = loop["epoch"], loop["steps_in_epoch"]
        progress.batches, progress.is_at_end_of_epoch = Batches(done), False
        if not is_resuming or self._return_to_the_epoch(progress.batches, loop):
            super()._run_epoch(**loop)

    def _return_to_the_epoch(self, batches: Batches, loop: dict[str, Any]) -> bool:
        """Tell whether any of it is left to train on. transformers would always take a step."""
        call, state = self._blobnet, self.state
        self.control.should_training_stop = (
            state.global_step >= state.max_steps
            or _callbacks.have_stopped_early(self.callback_handler.callbacks)
        )
        if self.control.should_training_stop or batches.count >= loop["steps_in_epoch"]:
            self._restore_streams()
            if call.cursor is not None and call.cursor.is_open:
                self.control = self.callback_handler.on_epoch_end(self.args, state, self.control)
                names = "model", "trial", "epoch", "ignore_keys_for_eval", "start_time"
                self._maybe_log_save_evaluate(self._tr_loss, None, *(loop[x] for x in names))
            return False
        call.has_replayed = False
        if call.cursor and call.own and batches.count and not _skips_in_its_own_way(type(self)):
            loader, epoch = loop["train_dataloader"], loop["epoch"]
            batches.return_to(call.own["batches"], loader, epoch, call.job.group)
            call.has_replayed = True
        return True

    def _maybe_log_save_evaluate(
        self, tr_loss: Any, grad_norm: Any, model: Any, trial: Any, *rest: Any, **more: Any
    ) -> None:
        """Called after each step, and once more at the end of an epoch."""
        call, progress, step = self._blobnet, self._blobnet.progress, self.state.global_step
        assert progress is not None
        if progress.is_preempted:
            return
        progress.is_at_end_of_epoch, progress.step = progress.step == step, step
        if not progress.is_at_end_of_epoch:
            progress.grad_norm, progress.learning_rate = grad_norm, more.get("learning_rate")
        more["learning_rate"] = progress.learning_rate
        super()._maybe_log_save_evaluate(tr_loss, progress.grad_norm, model, trial, *rest, **more)
        heard = call.preemption
        if heard is not None and any(call.job.group.gather(lambda: heard.requested, "training")):
            if not (call.folder and call.folder.has_saved(step)):
                self._save_checkpoint(model, trial)
                self.control = self.callback_handler.on_save(self.args, self.state, self.control)
            progress.is_preempted = self.control.should_training_stop = True

    def _listen_for_preemption(self, held: contextlib.ExitStack) -> None:
        """transformers' callback may save in mid-step, and on each rank at another moment."""
        theirs = self.pop_callback(JITCheckpointCallback)
        if theirs is not None:
            theirs.on_train_end(self.args, self.state, self.control)
        self._blobnet.preemption = preemption = held.enter_context(contextlib.closing(Preemption()))
        preemption.requested |= theirs is not None and theirs.jit_manager.is_checkpoint_requested

    def _finalize_training(self, trial: Any, num_train_samples: int, start_time: float) -> Any:
        """The closing figures are those of the whole run."""
        progress = self._blobnet.progress
        assert progress is not None
        if progress.batches is None:
            self._restore_log(progress)
        self._initial_global_step = progress.first_step
        start_time -= progress.seconds_before
        return super()._finalize_training(trial, num_train_samples, start_time)


def _skips_in_its_own_way(trainer: type) -> bool:
    name = "get_resumed_dataloader"
    return getattr(trainer, name, None) is not getattr(transformers.Trainer, name, None)


def _number(value: Any) -> float | None:
    return None if value is None else float(value.item() if hasattr(value, "item") else value)
