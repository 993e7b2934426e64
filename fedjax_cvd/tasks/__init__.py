"""What is learned: for each form of target, its loss on the device and its scores on the host."""

from fedjax_cvd.registry import Registry

TASKS = Registry(
    "task",
    __package__,
    {
        "binary": "classification:Binary",
        "multiclass": "classification:Multiclass",
        "multilabel": "classification:Multilabel",
        "segmentation": "segmentation:Segmentation",
        "clustering": "clustering:Clustering",
    },
)
