import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from treepolicy.training.sweeps.aggregation import summarise
from treepolicy.views.sweeps import plot_learning_curves, plot_return_against_size

OLD_CURVE = pd.DataFrame({"env_steps": [100, 200, 300], "validation_return": [9.0, 5.0, 6.0]})
RUN = {"env": "Walk", "method": "em", "variant": "em", "seed": 0}
RUNS = pd.DataFrame([RUN])


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_each_point_of_a_curve_shows_its_episodes_and_its_interval():
    curve = OLD_CURVE.assign(episodes=[1, 2, 40], low=[np.nan, -90, 5.5], high=[np.nan, 100, 6.5])
    figure = plot_learning_curves(curve.assign(**RUN), RUNS)
    (axes,) = figure.axes
    _, bars, dots = axes.collections
    assert [bar.tolist() for bar in bars.get_segments()[1:]] == [
        [[200, -90], [200, 100]],
        [[300, 5.5], [300, 6.5]],
    ]
    assert (40 * dots.get_sizes() / dots.get_sizes().max()).round(6).tolist() == [1, 2, 40]
    assert 4 < axes.get_ylim()[0] < axes.get_ylim()[1] < 10
    assert "by size: 1 to 40 episodes" in legend_of(figure)


def test_a_curve_of_the_release_has_no_intervals_and_claims_none():
    figure = plot_learning_curves(OLD_CURVE.assign(**RUN), RUNS)
    assert legend_of(figure) == ["em", "mean of the seeds", "lowest to highest seed"]


@pytest.mark.parametrize("seeds", [3, 5])
def test_the_interval_of_three_seeds_is_called_their_range(seeds):
    figures = {"mean_return": np.arange(seeds), "n_terms": 4, "error": None}
    runs = pd.DataFrame(RUN | figures)
    legend = legend_of(plot_return_against_size(runs, summarise(runs)))
    assert ("(up to 3 seeds: their range)" in legend) == (seeds == 3)


def sized_runs(methods):
    rows = [
        {"method": f"m{m}", "variant": f"m{m} depth={size}", "seed": seed, "n_splits": size}
        | {"n_terms": 3 * size, "mean_return": 10 * m + size + seed, "teacher_mean_return": 99}
        for m in range(methods)
        for size in (4, 1, 2)
        for seed in (0, 2)
    ]
    return pd.DataFrame(rows).assign(env="Walk", error=None)


@pytest.mark.parametrize(("size", "xs"), [("terms", [3, 6, 12]), ("splits", [1, 2, 4])])
def test_each_method_is_one_curve_and_the_teacher_a_line(size, xs):
    runs, axes = sized_runs(3), Figure().add_subplot()
    plot_return_against_size(runs, summarise(runs), size, ax=axes)
    *curves, teacher = axes.lines
    assert [curve.get_xdata().tolist() for curve in curves] == [xs] * 3
    assert curves[2].get_ydata().tolist() == [22, 23, 25] and teacher.get_ydata() == [99, 99]
    assert len({curve.get_color() for curve in curves}) == 3


def test_no_two_of_many_methods_look_alike():
    runs = sized_runs(20)
    curves = plot_return_against_size(runs, summarise(runs)).axes[0].lines[:-1]
    assert len({(curve.get_color(), curve.get_marker()) for curve in curves}) == 20
