"""The training loop: steps, and now and then a record, a validation and a save."""

import math
import time

import numpy as np
import torch
from tqdm import tqdm

from uavdet.errors import InferenceError, UavdetError
from uavdet.models import checkpoint
from uavdet.training.int8_file import write_int8
from uavdet.training.optimizer import rate_share
from uavdet.training.session import Session, TrainRequest
from uavdet.training.settings import HistoryPoint, RunState
from uavdet.training.validation import Validator

MILD_FROM = 0.9  # of the run; augmentation is milder after it
SLOWEST_AVERAGE_RATE = 1e-3
IMAGES_TRIED = 8  # to see whether the finished model finds anything
RECORDS = 50  # in a run, at the most
VALIDATE_EVERY_S, VALIDATION_SHARE = 5, 0.08
SAVE_EVERY_S, SAVE_SHARE = 20, 0.02
STEPS_BETWEEN_WAITS = {"cpu": 1, "cuda": 20}  # a GPU runs ahead of the host in between


def train(request: TrainRequest) -> RunState:
    """Run to the end, and leave the models, the curves and the resume state in `request.out`."""
    try:
        with Session.open(request) as session:
            Trainer(session).run()
            return session.state
    except torch.OutOfMemoryError as error:
        raise UavdetError("The GPU ran out of memory. Run again with a smaller --batch.") from error


class TimeBudget:
    """Work that is due once enough time has passed for it to take no more than `share` of the run."""

    def __init__(self, share: float, least_wait: float, now: float) -> None:
        self._share, self._least_wait, self._next = share, least_wait, now + least_wait

    def is_due(self, now: float) -> bool:
        return now >= self._next

    def done(self, began: float, now: float) -> None:
        self._next = now + max((now - began) * (1 / self._share - 1), self._least_wait)


class Trainer:
    def __init__(self, session: Session) -> None:
        self._session, self._state, self._learner = session, session.state, session.learner
        self._started = time.monotonic() - self._state.seconds
        self._validation = TimeBudget(VALIDATION_SHARE, VALIDATE_EVERY_S, self._clock())
        self._saving = TimeBudget(SAVE_SHARE, SAVE_EVERY_S, self._clock())
        self._loss_sums, self._steps_summed = np.zeros(len(self._learner.loss_names)), 0
        self._recorded = self._state.model_copy()
        self._lr = 0.0

    def run(self) -> None:
        state, session = self._state, self._session
        if session.group.is_main and not state.step:
            session.folder.write_state(state, self._learner.tensors())
        layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1, initial=state.progress, bar_format=layout, leave=False, disable=session.hides_bars) as bar:
            while state.progress < 1:
                loss = self.advance(STEPS_BETWEEN_WAITS[session.device.type])
                if session.group.is_main:
                    self._record_and_save()
                bar.set_postfix_str(f"epoch {state.epoch:.1f}, loss {loss:.3f}", refresh=False)
                bar.update(state.progress - bar.n)
        best = state.best
        score = f" (mAP50 {best.map50:.3f}, mAP50-95 {best.map50_95:.3f})" if best and best.map50 is not None else ""
        session.say(f"Done after {state.step:,} steps. The model is {session.folder.best}{score}")
        if session.group.is_main and not self._warn_if_blind() and not session.folder.int8.exists():
            self._write_int8()

    def _write_int8(self) -> None:
        session, folder = self._session, self._session.folder
        session.say("Making an int8 model, which is faster on a CPU")
        val = session.validator.dataset if session.validator else None
        try:
            findings = write_int8(folder.best, folder.int8, session.train, val)
        except (UavdetError, OSError) as error:  # the run itself has succeeded
            session.say(f"  None was written; export-engine --precision int8 can try again. {error}")
            return
        for finding in findings:
            session.say(f"  {finding}")
        session.say(f"On a CPU, serve {folder.int8}")

    def _warn_if_blind(self) -> bool:
        """mAP counts scores down to 0.001, so it can be high for a model whose every score is below the threshold."""
        session = self._session
        network, manifest = checkpoint.load(session.folder.best)
        top = Validator(session.train, manifest, session.device, IMAGES_TRIED).best_score(network)
        if top <= manifest.conf:
            session.say(f"Warning: at the default threshold of {manifest.conf:g}, this model finds nothing.")
            session.say(f"  Its best score on a few training images is {top:.2f}. Train for longer, or lower --conf.")
        return top <= manifest.conf

    def advance(self, most: int) -> float:
        """Take up to `most` steps, and wait for them. Returns their mean loss."""
        state, first = self._state, self._state.step
        while state.step < first + most and state.progress < 1:
            self._step()
        sums = self._learner.take_losses()
        if not math.isfinite(sum(sums)):
            raise self._diverged()
        self._loss_sums += sums
        self._steps_summed += state.step - first
        state.seconds = self._session.group.share_number(self._clock())  # so that all keep one schedule
        return sum(sums) / (state.step - first)

    def _step(self) -> None:
        state, session = self._state, self._session
        assert state.settings.lr
        session.pool.refresh(session.fresh_images_per_step)
        rng = np.random.default_rng([state.settings.seed, session.group.rank, state.step])  # no state to save
        plan = session.mosaic.plan(session.pool.views, rng, mild=state.progress >= MILD_FROM)
        self._lr = state.settings.lr * rate_share(state.step, state.progress)
        self._learner.step(plan, self._lr, max(10 / (state.step + 10), SLOWEST_AVERAGE_RATE), state.progress)
        state.step += 1
        state.epoch += 1 / session.steps_per_epoch

    def _record_and_save(self) -> None:
        state, before = self._state, self._recorded
        finished = state.progress >= 1
        saves = finished or self._saving.is_due(self._clock())
        if finished or not state.history or int(state.progress * RECORDS) > int(before.progress * RECORDS):
            saves |= self._record(validate=finished or self._validation.is_due(self._clock()))
        if saves:
            self._save()

    def _record(self, *, validate: bool) -> bool:
        """Add a point to the curves. Returns whether these are the best weights that have been scored."""
        state, validator = self._state, self._session.validator
        losses = dict(zip(self._learner.loss_names, (self._loss_sums / self._steps_summed).tolist(), strict=True))
        record = HistoryPoint(step=state.step, epoch=state.epoch, seconds=state.seconds, lr=self._lr, losses=losses)
        if validate and validator:
            began = self._clock()
            try:
                scores = validator.score(self._learner.average)
            except InferenceError as error:
                raise self._diverged() from error
            record.map50, record.map50_95 = scores.map50, scores.map50_95
            self._validation.done(began, self._clock())
        state.history.append(record)
        self._session.say(_line(record, state.progress))
        self._loss_sums, self._steps_summed, self._recorded = 0 * self._loss_sums, 0, state.model_copy()
        improved = record.map50 is not None and _fitness(record) >= _fitness(state.best)
        if improved:
            state.best = record
        return improved

    def _save(self) -> None:
        state, folder, began = self._state, self._session.folder, self._clock()
        tensors = self._learner.tensors()
        if not torch.stack([tensor.isfinite().all() for tensor in tensors.values()]).all():
            raise self._diverged()
        latest = state.history[-1]
        if latest.step != state.step:
            latest = HistoryPoint(step=state.step, epoch=state.epoch, seconds=state.seconds, lr=self._lr, losses={})
        if state.best is None or state.best.step == state.step:
            folder.write_model(folder.best, self._learner.average, state, latest)
        folder.write_model(folder.last, self._learner.average, state, latest)
        folder.write_curves(state)
        folder.write_state(state, tensors)  # last, so that a run that counts as finished has its models
        self._saving.done(began, self._clock())

    def _clock(self) -> float:
        return time.monotonic() - self._started

    def _diverged(self) -> UavdetError:
        advice = f"Start a new run with --lr below {self._state.settings.lr:g}."
        return UavdetError(f"Training diverged by step {self._state.step:,}; what was saved is from before. {advice}")


def _fitness(record: HistoryPoint | None) -> float:
    return (record.map50 or 0) + (record.map50_95 or 0) if record else 0


def _line(record: HistoryPoint, progress: float) -> str:
    losses = "  ".join(f"{name} {value:.3f}" for name, value in record.losses.items())
    scores = f"  mAP50 {record.map50:.3f}  mAP50-95 {record.map50_95:.3f}" if record.map50 is not None else ""
    return f"{progress:4.0%}  epoch {record.epoch:.1f}  step {record.step}  {record.seconds:.0f} s  {losses}{scores}"
