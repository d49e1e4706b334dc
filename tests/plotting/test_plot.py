"""What the picture shows."""

import math
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy
import pytest
from helpers import ROOT, command, save
from matplotlib.colors import to_hex
from matplotlib.image import imread

import exporters
from exporters.plotting.curves import smoothed

SWEEP = ROOT / "examples" / "grpo-sweep"


def entries(steps=40, **series):
    """Each series is a function of the step."""
    series = series or {"loss": lambda step: 2 / step}
    return [{"step": step, **{key: value(step) for key, value in series.items()}} for step in range(1, steps + 1)]


def supervised(folder, after=(), **fields):
    trained = entries(loss=lambda step: 2 / step, grad_norm=math.sqrt, learning_rate=lambda step: step * 1e-6)
    evaluated = [{"step": step, "eval_loss": step / 50, "eval_f1": 0.5, "eval_runtime": 1.5} for step in (20, 40)]
    return save(folder, [*sorted(trained + evaluated, key=lambda each: each["step"]), *after], **fields)


def titles(figure):
    return [axes.get_title("left") for axes in figure.axes]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def marked(axes, marker):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == marker]


def test_rl_runs_of_two_trl_versions_share_their_panels_and_keep_their_colours():
    figure = exporters.plot(SWEEP)
    usual = ["reward", "KL", "completion length", "entropy", "loss", "gradient norm"]
    assert [title.removesuffix(" (log scale)") for title in titles(figure)] == usual
    colours = [to_hex(line.get_color()) for line in figure.legends[0].get_lines()]
    assert legend(figure) == ["fast", "large-batch", "old-trl", "slow", "unstable"] and len(set(colours)) == 5
    for axes in figure.axes[:3]:
        assert [to_hex(line.get_color()) for line in axes.lines[::2]] == colours
        assert [line.get_alpha() is not None for line in axes.lines] == [True, False] * 5
    assert all(figure.legends[0].get_window_extent().y1 <= axes.get_tightbbox().y0 for axes in figure.axes)


def test_a_preference_run_has_accuracy_margin_and_loss():
    save("dpo", entries(**dict.fromkeys(["loss", "grad_norm", "rewards/margins", "rewards/accuracies"], math.sqrt)))
    assert titles(exporters.plot("dpo")) == ["accuracy", "margin", "loss"]


@pytest.mark.parametrize("best", [{"best_global_step": 20}, {"best_model_checkpoint": "out/checkpoint-20"}])
def test_evaluations_are_points_beside_the_loss_and_the_best_checkpoint_is_marked(best):
    again = [{"step": 40, "train_loss": 1, "train_runtime": 9}, {"step": 40, "eval_loss": 0.4}]
    figure = exporters.plot(supervised("out", again, **best))
    assert titles(figure) == ["loss", "eval_f1", "learning rate", "gradient norm"]
    assert marked(figure.axes[0], "o") == [[[20, 0.4], [40, 0.8]]] and marked(figure.axes[0], "*") == [[[20, 0.4]]]
    assert legend(figure) == ["out", "evaluation", "best checkpoint"]


def test_the_first_nan_is_marked_and_the_trainers_zero_is_not_drawn():
    save("out", entries(loss=lambda step: 2 / step * (step < 30), grad_norm=lambda step: 1 if step < 30 else math.nan))
    loss = exporters.plot("out").axes[0]
    assert marked(loss, "X")[0][0][0] == 30 and numpy.isnan(loss.lines[0].get_ydata()[29:]).all()


def test_one_spike_among_150000_entries_shows_and_flattens_nothing():
    save("out", entries(150_000, kl=lambda step: 1e9 if step == 77_777 else 1 + step % 7 / 10))
    figure = exporters.plot("out", "kl.png")
    [axes] = figure.axes
    raw = axes.lines[0].get_xydata()
    assert len(raw) <= 2002 and [77_777, 1e9] in raw.tolist() and titles(figure) == ["kl (log scale)"]
    picture = imread("kl.png")
    x, y = (axes.transData + figure.transFigure.inverted()).transform((77_777, 3e7))
    row, column = int((1 - y) * picture.shape[0]), int(x * picture.shape[1])
    assert picture[row, column - 3 : column + 4, 0].min() < 0.85


def test_smoothing_is_tensorboards():
    values = smoothed(numpy.array([1, math.nan, 3, 5.0]), 0.5)
    assert values == pytest.approx([1, math.nan, 7 / 3, 27 / 7], nan_ok=True)
    assert len(exporters.plot(save("out", entries()), smooth=0).axes[0].lines) == 1


def test_tokens_are_readable_and_a_run_without_them_or_any_metric_is_named(caplog):
    save("runs/counted", entries(loss=math.sqrt, num_tokens=lambda step: step * 500_000))
    save("runs/uncounted", entries())
    save("runs/other", entries(score=math.sqrt))
    figure = exporters.plot("runs", x_axis="tokens", metrics="loss")
    assert "10M" in [label.get_text() for label in figure.axes[0].get_xticklabels()] and legend(figure) == ["counted"]
    assert "uncounted is not drawn, since it has no tokens axis" in caplog.text
    assert "other is not drawn, since it has none of the metrics" in caplog.text


def test_metrics_are_names_or_globs_in_the_order_given_and_after_renaming():
    figure = exporters.plot(supervised("out"), metrics=["norm", "eval_[lf]*"], rename="grad_norm=norm")
    assert titles(figure) == ["norm", "eval_f1", "eval_loss"] or titles(figure) == ["norm", "eval_loss", "eval_f1"]
    with pytest.raises(exporters.UsageError, match="did you mean loss"):
        exporters.plot("out", metrics="los")


def test_names_are_text(caplog):
    figure = exporters.plot(save("out", entries(**{"$\\frac$": math.sqrt})), "names.svg", name="_a $\\b$ λ 模")
    assert titles(figure) == ["$\\frac$"] and legend(figure) == ["_a $\\b$ λ 模"]
    assert "the font lacks some letters" in caplog.text


def test_more_than_twelve_runs_are_refused_with_the_way_to_choose():
    for number in range(13):
        save(f"runs/{number}", entries(3, loss=lambda step, number=number: number + step))
    with pytest.raises(exporters.UsageError, match=r"13 runs .* --select"):
        exporters.plot("runs")
    assert len({to_hex(line.get_color()) for line in exporters.plot("runs", skip="0").axes[0].lines}) == 12


@pytest.mark.parametrize("keywords", [{"output": "a.jpg"}, {"output": "absent/a.png"}, {"smooth": 1}, {"x_axis": "x"}])
def test_what_makes_no_sense_is_wrong_usage(keywords):
    with pytest.raises(exporters.UsageError):
        exporters.plot(save("out", entries()), **keywords)


def test_python_writes_no_file_unasked_and_keeps_the_callers_settings():
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = dict(matplotlib.rcParams)
        exporters.plot(save("out", entries()))
        assert dict(matplotlib.rcParams) == before
    assert not list(Path().glob("*.png"))


def test_the_command_writes_each_kind_of_file_and_names_a_bad_source():
    save("out", entries())
    assert command("plot", "out").stdout == "wrote curves.png\n" and Path("curves.png").read_bytes()[1:4] == b"PNG"
    assert command("plot", "out", "--output", "a.pdf").returncode == 0 and Path("a.pdf").read_bytes()[:4] == b"%PDF"
    failed = command("plot", "absent")
    assert failed.returncode == 1 and failed.stderr.startswith("error: absent")


def test_without_matplotlib_it_says_what_to_install():
    code = "import sys; sys.modules['matplotlib'] = None; from exporters.cli.commands import main; main(['plot', '.'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install matplotlib" in done.stderr


def test_the_best_models_evaluation_is_no_point_of_a_last_step_that_had_none(tmp_path):
    summary = {"step": 41, "train_loss": 1.0, "train_runtime": 3.0}
    after = [{"step": 41, "loss": 0.1}, summary, {"step": 41, "eval_loss": 0.4}]
    source = supervised(tmp_path, after, best_model_checkpoint="out/checkpoint-20")
    assert marked(exporters.plot(source).axes[0], "o") == [[[20, 0.4], [40, 0.8]]]


def test_the_first_infinity_is_marked(tmp_path):
    figure = exporters.plot(save(tmp_path, entries(loss=lambda step: math.inf if step > 30 else 2 / step)))
    assert marked(figure.axes[0], "^") == [[[31, 0.96]]] and "first infinity" in legend(figure)


@pytest.mark.parametrize("loss", [lambda step: 1e300 if step == 9 else 2 / step, lambda step: 1e308 * (-1) ** step])
def test_values_near_the_largest_float_are_drawn_smaller_with_a_notice(tmp_path, caplog, loss):
    low, high = exporters.plot(save(tmp_path, entries(loss=loss))).axes[0].get_ylim()
    assert low < 0.05 and high >= 1e100 and "larger than 1e+100" in caplog.text


def test_a_single_step_has_a_single_tick(tmp_path):
    axes = exporters.plot(save(tmp_path, entries(1))).axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()].count("1") == 1


def test_a_spike_among_three_points_flattens_nothing():
    save("out", entries(3, kl=lambda step: [0.5, 1e9, 0.75][step - 1]))
    assert titles(exporters.plot("out")) == ["kl (log scale)"]
