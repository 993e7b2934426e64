"""Flax models. A factory takes `(input_shape, outputs)` and its own settings, and returns a module.

A module's `__call__` takes a channels-last batch and returns logits. It also gets `train`, a Python bool,
and `mask`, true for the batch's real rows, if it has parameters of those names.
"""

from fedjax_cvd.registry import Registry

MODELS = Registry(
    "model",
    __package__,
    {
        "resnet1d-34": "resnet1d:resnet1d_34",
        "resnet1d-compact": "resnet1d:resnet1d_compact",
        "transformer": "transformer:transformer",
        "lstm": "lstm:lstm",
        "vgg-11": "vgg:vgg_11",
        "vgg-compact": "vgg:vgg_compact",
        "unet": "unet:unet",
        "unet-compact": "unet:unet_compact",
        "unetr": "unetr:unetr",
        "cnn": "cnn:cnn",
        **{
            f"convnextv2-{size}": f"convnext:{size}"
            for size in ("atto", "femto", "pico", "nano", "tiny", "base", "large", "huge")
        },
        "mobilenetv2": "mobilenet:mobilenetv2",
        "i3d": "ct.i3d:i3d",
        "mobilenet25d": "ct.mobilenet25d:mobilenet25d",
        "resnet3d": "ct.resnet3d:resnet3d",
        "autoencoder": "autoencoder:autoencoder",
        "logistic": "mlp:logistic",
        "mlp": "mlp:mlp",
    },
)
