"""How each metric is named and shown."""

import math
from typing import NamedTuple

from fedjax_cvd.report.blocks import Number


class Unit(NamedTuple):
    name: str
    symbol: str = "%"
    digits: int = 1
    lower_is_better: bool = False

    @property
    def scale(self) -> int:
        return 100 if self.symbol == "%" else 1

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.symbol})" if self.symbol else self.name

    @property
    def title(self) -> str:
        return self.heading if self.name.startswith("mAP") else self.heading[0].upper() + self.heading[1:]

    def number(self, value: float, sd: float = math.nan) -> Number:
        return Number(value * self.scale, sd * self.scale, self.digits)


_UNITS = {
    "accuracy": Unit("accuracy"),
    "auc": Unit("AUC", "", 3),
    "balanced_accuracy": Unit("balanced accuracy"),
    "recall": Unit("recall"),
    "f1": Unit("F1"),
    "micro_f1": Unit("micro-F1"),
    "map": Unit("mAP"),
    "map_present": Unit("mAP over the labels present"),
    "hamming_loss": Unit("Hamming loss", lower_is_better=True),
    "dice": Unit("Dice"),
    "dice_per_frame": Unit("Dice per frame"),
    "hausdorff": Unit("Hausdorff distance", "pixels", 2, lower_is_better=True),
    "empty_predictions": Unit("empty predictions", "", 1, lower_is_better=True),
    "site_mean_accuracy": Unit("mean of the sites' accuracies"),
    "weighted_f1": Unit("weighted F1"),
    "cluster_accuracy": Unit("cluster accuracy"),
    "nmi": Unit("NMI"),
    "ari": Unit("ARI"),
    "purity": Unit("purity"),
    "group_nmi": Unit("NMI with the groups"),
    "heterogeneity_ratio": Unit("heterogeneity ratio r", "", 2),
    "delta": Unit("δ", "", 2),
    "loss": Unit("loss", "", 3, lower_is_better=True),
}
DRIFTS = ("loss_drift", "parameter_drift")


def unit_of(metric: str) -> Unit:
    return _UNITS.get(metric) or Unit(metric.replace("_", " "), "", 3)
