"""`Trainer`: where transformers would save, load or delete a checkpoint, blobnet does."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from accelerate.optimizer import AcceleratedOptimizer

from blobnet.base.errors import CorruptDBError, Error, listed, warn
from blobnet.db import drivers
from blobnet.db.state import flat_state, wrappers
from blobnet.db.state.marks import PerRank
from blobnet.transformers import _callbacks, _folders, _refusals, _steps, _weights
from blobnet.transformers._folders import Folder
from blobnet.transformers._loop import _ExactLoop
from blobnet.transformers._steps import CheckedFolder
from blobnet.transformers._weights import Places


class Trainer(_ExactLoop):
    """A `transformers.Trainer` that saves checkpoints atomically, and verifies them on resuming.

    It takes the same arguments, and its `checkpoint-N` folders load with `from_pretrained`.
    `train(resume_from_checkpoint=...)` skips a damaged checkpoint with a warning, and resumes from
    the newest intact one before it. To use these checkpoints in another trainer, derive from both:
    `class Mine(Trainer, Seq2SeqTrainer)`.

    Attributes:
        control: The `TrainerControl` that callbacks receive, as in transformers.

    Raises:
        Error: The arguments ask for something that is not supported, such as DeepSpeed.

    Example:
        ```py
        from transformers.trainer_utils import get_last_checkpoint

        from blobnet.transformers import Trainer

        trainer = Trainer(model, args, train_dataset=dataset)
        trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))
        ```
    """

    # During a save, the hidden folder that stands for `output_dir`.
    _staging_dir: str | None = None

    def create_accelerator_and_postprocess(self) -> None:
        # The first method that the constructor calls, before it can have made a repository.
        _refusals.check_arguments(self.args)
        super().create_accelerator_and_postprocess()
        _refusals.check_accelerator(self.accelerator)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Train, as transformers does.

        Args:
            resume_from_checkpoint: True for the newest checkpoint in `output_dir`, or the path of
                one. If that is torn or damaged, the newest whole one before it is taken, with a
                warning. It may be one that transformers' own Trainer wrote.

        Raises:
            CorruptDBError: No such checkpoint is whole.
            Error: The checkpoint is of another model or optimizer.
        """
        call = self._blobnet
        with contextlib.ExitStack() as held:
            held.callback(self._end_the_call)
            if self.args.enable_jit_checkpoint:
                self._listen_for_preemption(held)
            call.resumed = self._step_to_resume(resume_from_checkpoint)
            return super().train(call.resumed and call.resumed.folder, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        is_for_resuming = self._staging_dir is not None and not self.args.save_only_model
        if not (is_for_resuming and _weights.is_sharded(self.model)):
            super().save_model(output_dir, _internal_call)
        elif self.args.should_save:
            # Pretrained weights would have to be gathered. The step's db has the shards.
            descriptions: list[Any] = [getattr(self.model, "config", None), self.processing_class]
            for description in descriptions:
                if hasattr(description, "save_pretrained"):
                    description.save_pretrained(output_dir)

    def _end_the_call(self) -> None:
        if (folder := self._blobnet.folder) is not None:
            folder.release()
        del self._blobnet

    def _init_training_state(self, *loop: Any) -> tuple[int, int]:
        start, call, trial = super()._init_training_state(*loop), self._blobnet, loop[-1]
        # `auto_find_batch_size` begins again after running out of memory.
        if call.folder is not None:
            call.folder.release()
        floor = -1 if call.resumed is None else self.state.global_step
        call.folder = Folder(self._get_output_dir(trial), call.job.group, floor)
        if self.args.save_strategy != "no":
            call.folder.claim()
        if call.resumed is not None:
            self._find_best_step_again(call.resumed)
        return start

    # Saving

    def _maybe_log_save_evaluate(self, *loop: Any, **more: Any) -> None:
        """Raise after the first step, when the optimizer has a state, what a save would raise."""
        args, group, progress = self.args, self._blobnet.job.group, self._blobnet.progress
        if progress and not progress.is_rehearsed and args.save_strategy != "no":
            progress.is_rehearsed = True
            state = {"model": self.model} | ({} if args.save_only_model else self._optimization())
            group.each(lambda: flat_state.rehearse(state, args.output_dir, group), "training")
        super()._maybe_log_save_evaluate(*loop, **more)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        call, step, is_whole = self._blobnet, self.state.global_step, not self.args.save_only_model
        group = call.job.group
        folder = call.folder or Folder(self._get_output_dir(trial), group)
        best = self.state.best_model_checkpoint
        if (best_step := self.state.best_global_step) == step or folder.has_saved(best_step):
            best = folder.path_of(best_step)
        with folder.new_step(step) as staged:
            group.each(lambda: self._save_pretrained_files(staged, model, trial, best), "saving")
            places, rest = call.weights.save(self.model, staged, keeps_base=is_whole)
            facts: dict[str, Any] = {"places": places._asdict()}
            state = {"model": rest}
            if is_whole:
                facts |= self._shared_loop_state() | {"optimized": self._optimized_names()}
                state |= group.each(self._training_state, "saving")
            state["record"] = group.first(lambda: _steps.record_of(staged, facts), "saving")
            call.job.save(os.path.join(staged, _steps.STATE), state)
        self.state.best_model_checkpoint = best
        call.weights.note_saved(folder.path_of(step), places)
        folder.prune(self.args.save_total_limit, best)

    def _save_pretrained_files(self, staged: str, model: Any, trial: Any, best: str | None) -> None:
        """The inherited method runs too, so that what other trainers add is part of the commit."""
        state, callbacks = self.state, [*self.callback_handler.callbacks, self.control]
        with drivers.explaining("save to", self._get_output_dir(trial)):
            os.makedirs(staged, exist_ok=True)
            state.stateful_callbacks = _callbacks.states_of(callbacks)
            with (
                _setting(self, "_staging_dir", os.path.dirname(staged)),
                # With one, it waits at a barrier, which a rank that has failed never reaches.
                _setting(state, "best_global_step", None),
                # It would add to these, and a resume would take the oldest.
                _setting(state, "stateful_callbacks", _callbacks.states_of(callbacks)),
            ):
                super()._save_checkpoint(model, trial)
            if self.args.should_save:
                with _setting(state, "best_model_checkpoint", best):
                    state.save_to_json(os.path.join(staged, _steps.TRAINER_STATE))

    def _get_output_dir(self, trial: Any) -> str:
        return self._staging_dir or os.fspath(super()._get_output_dir(trial))

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        """They are in the step's db."""

    def _save_scaler(self, output_dir: str) -> None:
        """It is in the step's db."""

    def _save_rng_state(self, output_dir: str) -> None:
        """It is in the step's db."""

    def _training_state(self) -> dict[str, Any]:
        scaler = self.accelerator.scaler
        own = PerRank(self._own_loop_state())
        return self._optimization() | {"scaler": scaler and scaler.state_dict(), "own": own}

    def _optimization(self) -> dict[str, Any]:
        optimizer = self.optimizer
        while isinstance(optimizer, AcceleratedOptimizer):
            optimizer = optimizer.optimizer
        return {"optimizer": optimizer, "scheduler": self.lr_scheduler}

    def _optimized_names(self) -> list[str | None]:
        names = {id(x): wrappers.bare(name) for name, x in self.model.named_parameters()}
        groups = self.optimizer.param_groups if self.optimizer else ()
        return [names.get(id(parameter)) for group in groups for parameter in group["params"]]

    # Resuming

    def _step_to_resume(self, asked: Any) -> CheckedFolder | None:
        if asked is None or asked is False:
            return None
        group, folder = self._blobnet.job.group, os.fspath(self.args.output_dir)
        if asked is True and not group.first(lambda: _folders.steps_in(folder), "resuming"):
            raise ValueError(f"No valid checkpoint found in output directory ({folder})")
        path = folder if asked is True else os.fspath(asked)
        return _folders.newest_whole(path, group, needs_optimizer=not self.args.save_only_model)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        call, folder = self._blobnet, os.fspath(resume_from_checkpoint)
        step = call.resumed
        if step is None or step.folder != folder:
            step = _steps.checked(folder, call.job.group, needs_optimizer=False)
        if step.record is not None:
            places = Places(**step.record["places"])
            call.weights.load(self.model if model is None else model, folder, places)
            call.weights.adopt_base(folder, places)
            return
        super()._load_from_checkpoint(folder, model)
        if _weights.has_adapter(self.model):
            warn(f"{folder} has only an adapter, so nothing shows that the base model is the same.")

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Of a stock checkpoint. transformers would only log that weights stay as they were."""
        if lost := _weights.left_unloaded(self.model, load_result.missing_keys):
            raise Error(
                f"The checkpoint lacks {len(lost)} of the model's trained weights, such as "
                f"{listed(lost[:3])}. Build the model with `from_pretrained` on its folder, which "
                "converts names, and start a new run."
            )
        super()._issue_warnings_after_load(load_result)

    def _find_best_step_again(self, resumed: CheckedFolder) -> None:
        """The state has the path that it had when it was saved, and the run may have moved."""
        if best := self.state.best_global_step:
            path = resumed.folder.rstrip("/")
            if best != self.state.global_step:
                path = os.path.join(os.path.dirname(path), _folders.name_of(best))
            if self._blobnet.job.group.first(lambda: os.path.isdir(path), "resuming"):
                self.state.best_model_checkpoint = path

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is not None and "optimized" in self._blobnet.record:
            self._load_training_state(checkpoint)
        elif checkpoint is not None and not os.path.isfile(f"{checkpoint}/scheduler.pt"):
            warn(
                f"{checkpoint} was saved with save_only_model, so the optimizer, the schedule and "
                "the random generators start afresh."
            )
        # In a step of ours, it finds no file but those that other trainers have added.
        super()._load_optimizer_and_scheduler(checkpoint)

    def _load_training_state(self, folder: str) -> None:
        call = self._blobnet
        if (names := self._optimized_names()) != (saved := call.record["optimized"]):
            odd = sorted(set(names).symmetric_difference(saved), key=str)
            how = f"differ in {listed(odd[:3])}" if odd else "are grouped in another way"
            raise Error(
                f"Cannot resume from {folder}: its optimizer's parameters and this one's {how}. "
                "Train the same ones, or start a new run from its weights."
            )
        state = self._optimization() | {"scaler": None, "own": PerRank(None)}
        call.own = call.job.load(os.path.join(folder, _steps.STATE), state)["own"].value
        if state["scaler"] and self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(state["scaler"])

    # The best step

    def _finalize_training(self, *loop: Any) -> Any:
        call, args, best = self._blobnet, self.args, self.state.best_model_checkpoint
        assert call.progress is not None
        assert call.folder is not None
        if args.load_best_model_at_end and (step := self.state.best_global_step) and not best:
            warn(f"Step {step} was the best, but its checkpoint is gone, so it cannot be loaded.")
        # At a limit of 1 it would delete the last step, a file at a time, and even if preempted.
        with _setting(args, "save_total_limit", None):
            output = super()._finalize_training(*loop)
        if args.save_total_limit == 1 and best and not call.progress.is_preempted:
            with contextlib.suppress(CorruptDBError):
                if not args.load_best_model_at_end:
                    _steps.checked(best, call.job.group, needs_optimizer=False)
                call.folder.prune(1, best, keeps_newest=False)
        return output

    def _load_best_model(self) -> None:
        call, folder = self._blobnet, self.state.best_model_checkpoint
        try:
            step = _steps.checked(folder, call.job.group, needs_optimizer=False)
        except CorruptDBError as error:
            raise CorruptDBError(
                f"Training is done, but the best model is lost. {error}\nThe model has the weights "
                "of the last step. To end with those, resume without load_best_model_at_end."
            ) from error
        if step.record is None:
            super()._load_best_model()
        else:
            call.weights.load(self.model, folder, Places(**step.record["places"]))


@contextlib.contextmanager
def _setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
