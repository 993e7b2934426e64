"""Methods that have learned little for a reason that is known, and what to try."""

from collections.abc import Iterator

from fedjax_cvd.data.description import ALL_SITES
from fedjax_cvd.report.analysis.experiments import Experiment
from fedjax_cvd.report.analysis.findings import Findings
from fedjax_cvd.report.analysis.methods import Method
from fedjax_cvd.report.blocks import listed

_LEAST_SHARE = 0.5
_MOST_NAMED = 3


def warnings(findings: Findings) -> Iterator[str]:
    yield from _cut_short(findings)
    yield from _selectors(findings.experiment)
    constant = next((rule for rule in findings.rules if rule.model == "constant"), None)
    if constant is None:
        return

    def gain(method: Method) -> float:
        return findings.gain(method, constant, ALL_SITES).value

    attainable = max([0.0, *map(gain, findings.pooled[:1])])
    by_remedy: dict[str, list[str]] = {}
    for method in findings.field:
        if method.federated and not method.personal and gain(method) <= _LEAST_SHARE * attainable:
            for remedy in _remedies(method):
                by_remedy.setdefault(remedy, []).append(method.name)
    shortfall = "at most half of pooled training's gain" if attainable else "no gain"
    for remedy, names in by_remedy.items():
        who = listed(names) if len(names) <= _MOST_NAMED else f"{names[0]} and {len(names) - 1} other methods"
        yield f"{who} make{'s' if len(names) == 1 else ''} {shortfall} over the constant predictor. {remedy}"


def _cut_short(findings: Findings) -> Iterator[str]:
    """A leader that loses to training alone may only have had too few rounds."""
    leader = findings.leader
    if not (leader.federated and any(findings.comparisons[row].worse for row in findings.local)):
        return
    split = findings.ranked_on
    merits = findings.metric.merit(leader.curve(findings.metric.name, split).values)
    if merits.shape[1] > 1 and (means := merits.mean(0))[-1] > means[:-1].max():
        yield (
            f"{leader.name} had its best {split} score in its last round, so it may not have finished "
            "learning: try more --rounds, or a higher --lr, before you decide against joining."
        )


def _remedies(method: Method) -> Iterator[str]:
    settings = method.settings
    unlike, model = settings.get("partition") != "iid", settings.get("model")
    if f"{method.algorithm}.path" in settings:
        yield (
            "One pass gives a travelling model few steps, and among unlike clients even many cycles may "
            "not help: compare with fedavg, and with --partition=iid."
        )
    elif (
        unlike and int(settings.get("local_epochs", 1)) > 1 and settings.get("local_steps", "none") == "none"
    ):
        yield "Unlike clients drift apart in a long round: try --local_epochs=1, with more --rounds."
    if unlike and settings.get(f"{model}.norm") == "batch":
        form = "layer" if model == "mlp" else "group"
        yield f"One set of BatchNorm statistics may fit none of the clients: try --set={model}.norm={form}."


def _selectors(experiment: Experiment) -> Iterator[str]:
    for method in (method for method in experiment.methods if not method.personal):
        main = method.scored_as("global", method.name)  # Scoring variants share one selector.
        accuracy, share = (main.sample(name).mean for name in ("selector_accuracy", "largest_share"))
        if accuracy <= share:
            remedy = (
                "set fedsm.selector_rule=gradient"
                if method.settings.get("fedsm.selector_rule") != "gradient"
                else "the clients' inputs may be alike, or it may need more --rounds"
            )
            yield (
                f"The selector of {method.name} names the right client for {accuracy:.0%} of "
                f"{experiment.sweep.split} examples, and the largest client holds {share:.0%}. So its scores "
                f"show nothing of what routing can do: {remedy}."
            )
