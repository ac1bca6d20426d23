"""The progress of a training run: a bar in a terminal, and a line per epoch in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from diversa.torch.ensembles._run import TrainingRun


@contextmanager
def progress_bar(
    run: TrainingRun, shown: bool
) -> Iterator[tuple[Callable[[], None], Callable[[], None]]]:
    """Show the run's progress. It yields what to call after a step, and after an epoch."""
    if not shown:
        yield lambda: None, lambda: None
        return
    from rich import progress
    from rich.console import Console

    console, plan = Console(stderr=True, highlight=False), run.plan
    live = console.is_terminal or console.is_jupyter
    columns = progress.TextColumn("{task.description}"), progress.BarColumn(20)
    bar = progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=console, disable=not live
    )
    steps = plan.steps or 0
    task = bar.add_task(_status(run), total=steps * plan.epochs or None)
    bar.advance(task, steps * len(run.history))
    if run.history:
        console.print(f"going on from the checkpoint: {_status(run)}", soft_wrap=True)

    def show() -> None:
        bar.update(task, description=_status(run))
        if not live:  # a log file gets a line per epoch
            console.print(_status(run), soft_wrap=True)

    if live:
        bar.start()
    try:
        yield lambda: bar.advance(task), show
    finally:
        if live:
            bar.stop()


def _status(run: TrainingRun) -> str:
    text = f"weight {run.loss.weight:g}, epoch {len(run.history)}/{run.plan.epochs}"
    if run.history:
        record = run.history[-1]
        name = "validation" if "validation" in record else "train"
        text += f", {name} loss {record[name]['ensemble_loss']:.4g}"
    return text
