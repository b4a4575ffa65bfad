"""What the chart of a tuning shows."""

from harness.report import text
from harness.report.series import SeriesName, SettingCloud, SettingPoint, TuningChart
from harness.workflows.tune.ranking import Trial, frontier
from harness.workflows.tune.tuning import Tuning


def trade_off(tuning: Tuning) -> TuningChart | None:
    """Every setting that served all the traces with known calls; None if none did."""
    best = frontier(tuning.trials)
    if not best:
        return None
    chosen = (*best, tuning.default, *(search.best for search in tuning.searches))
    return TuningChart(
        clouds=_clouds(tuning),
        frontier=tuple(map(_point, best)),
        recommended=_point_if_served(tuning.recommended),
        default=_point_if_served(tuning.default),
        max_calls=tuning.max_calls,
        overhead_of_interest=max(trial.overhead for trial in chosen if trial and not trial.failure),
        traces=len(tuning.traces),
    )


def _clouds(tuning: Tuning) -> tuple[SettingCloud, ...]:
    served = {
        search.space.name: [trial for trial in search.trials if trial.counted and not trial.failure]
        for search in tuning.searches
    }
    names = text.short_names((spec for spec, trials in served.items() if trials), 28)
    clouds = []
    for index, (spec, name) in enumerate(names.items()):
        trials = served[spec]
        label = f"{name} (foresight)" if trials[0].rows[0].foresight else name
        clouds.append(SettingCloud(SeriesName(index, label), tuple(map(_point, trials))))
    return tuple(clouds)


def _point(trial: Trial) -> SettingPoint:
    return SettingPoint(trial.spec.typed, trial.calls, trial.overhead)


def _point_if_served(trial: Trial | None) -> SettingPoint | None:
    return _point(trial) if trial and trial.counted and not trial.failure else None
