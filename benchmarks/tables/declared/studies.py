"""The tables in the pages on published studies."""

from benchmarks.tables.declared.parts import (
    BLOOD,
    CHOSEN,
    CONSTANT,
    ECG,
    ECHO,
    FASHION,
    HD,
    HF,
    ONE_ROUND,
    SMALL_NETWORK,
    Parts,
    methods,
)
from benchmarks.tables.table import Sweep, Table


def _with_personal(names: str) -> Parts:
    return {
        title: place
        for name in names.split()
        for title, place in {
            **methods(name),
            f"`{name}`, personal": {"method": name, "personal": True},
        }.items()
    }


TABLES = [
    Table(
        "heart-failure",
        "heart-studies.md",
        [Sweep("hf", HF, "--preset=heart-failure")],
        "Without `time`, at the preset's settings and the last round. Accuracies are in %. Brackets hold 95% "
        "intervals over patients and splits, and ± is the SD over the ten splits.",
        methods("fedavg fedprox pfedme") | CONSTANT,
        {
            "Accuracy": {},
            "AUC": {"metric": "auc"},
            "Personal models' accuracy": {"personal": True},
            "Loss drift": {"export": "published", "heading": "average loss drift", "digits": 3},
            "Published accuracy": {
                "export": "published",
                "heading": "accuracy (%)",
                "result": "published",
                "digits": 2,
            },
            "Published drift": {
                "export": "published",
                "heading": "average loss drift",
                "result": "published",
                "digits": 2,
            },
        },
        ONE_ROUND,
    ),
    Table(
        "heart-disease",
        "heart-studies.md",
        [Sweep("hd", HD, "--preset=heart-disease")],
        "Test accuracy in %, at FLamby's settings and the last round. Brackets hold 95% intervals over "
        "patients and five seeds, and ± is FLamby's SD over its five.",
        methods("central fedavg fedprox scaffold ciil fedadam fedyogi fedadagrad local") | CONSTANT,
        {
            "Within hospitals": {"site": "WITHIN"},
            "Pooled test": {},
            "FLamby's pooled test": {
                "export": "published-accuracy",
                "heading": "GLOBAL",
                "result": "published",
            },
        },
        ONE_ROUND,
    ),
    Table(
        "echo",
        "fedcvd.md",
        [
            Sweep(
                f"echo-{loss}",
                ECHO,
                f"--flagfile=launch/echo_sample.flags --set=segmentation.loss={loss} --folds=3 "
                "--validation=0.2 --rounds=30 --eval_every=5",
            )
            for loss in ("masked", "marginal")
        ],
        "Dice over all sites in %, with 95% intervals over the patients, each of whom is tested in one of "
        "three folds. There is one seed and one rate, and each fold chose its round on validation patients.",
        methods("fedavg central") | CONSTANT,
        {"Masked loss": {}, "Marginal loss": {"sweep": "echo-marginal"}},
        f"{ONE_ROUND} --local_steps=1",
    ),
    Table(
        "multiview",
        "multiview-study.md",
        [
            Sweep(
                "baselines",
                FASHION,
                "--preset=hfmvc-small --algorithm=hfmvc,demvc,sdmvc,mflvc,gcfagg,feddmvc --seeds=1-3 "
                "--set=dirichlet-by-class.alpha=0.5,99999",
            )
        ],
        "In %, as the mean ± SD over three seeds at the last round. A clustering holds nothing out, so no "
        "setting was chosen.",
        methods("hfmvc demvc sdmvc mflvc gcfagg feddmvc")
        | {
            "Each group as one cluster": {"method": "cluster = group"},
            "k-means on the raw views": {"method": "k-means*"},
        },
        {
            f"{title}, {skew}": {
                "export": "summary",
                "heading": heading,
                "experiment": f"dirichlet-by-class.alpha={alpha}",
            }
            for skew, alpha in {"α = 0.5": 0.5, "IID": 99999}.items()
            for title, heading in {
                "Accuracy": "cluster accuracy (%)",
                "NMI with the groups": "NMI with the groups (%)",
            }.items()
        },
        "--rounds=1 --seeds=1,2 --local_epochs=1 --set=autoencoder.width=4 --set=clustering.starts=1",
    ),
    Table(
        "ct",
        "ct-study.md",
        [Sweep("ct", None, "--preset=covid-ct --rounds=56 --seeds=1-3 --set=local.without=1.1")],
        "In %, at the last round. Brackets hold 95% intervals over patients and three random splits, and ± "
        "is the SD over those splits. As in the study, the public site, `1.1`, is not among the silos.",
        {
            "Pooled": {"method": "central"},
            "FedAvg": {"method": "fedavg"},
            "The best silo": {"method": "local*: *best*", "export": "averages"},
            "IIL, small to large": {"method": "iil*"},
            "Always COVID": {"method": "constant predictor*"},
        },
        {
            "Simulated WAVG": {"heading": "WAVG"},
            "Simulated AVG": {"export": "averages", "heading": "AVG"},
            **{
                f"The study's {name}": {
                    "export": "published-strategies",
                    "heading": name,
                    "result": "published",
                    "digits": 0,
                }
                for name in ("WAVG", "AVG")
            },
        },
        f"{ONE_ROUND} --model=logistic",
    ),
    Table(
        "optimizers",
        "optimizer-study.md",
        [
            Sweep(
                f"small-{optimizer}",
                BLOOD,
                f"--preset=optimizer-myths-small --optimizer={optimizer} --lr={rates}",
            )
            for optimizer, rates in {"sgd": "0.003,0.01", "adam": "0.001,0.003"}.items()
        ],
        "Test accuracy in % at the last round, with 95% intervals over images and two seeds. Each cell's "
        "rate was chosen on validation data.",
        {"`fedavg`": {"method": "fedavg (equal weights)"}}
        | methods("feddyn fedsam fedspeed fedsmoo fedgamma")
        | {"`fedgamma`, `reference` form": {"method": "fedgamma (control_variate=reference)"}}
        | CONSTANT,
        {
            "SGD with momentum": {},
            "SGD's rate": CHOSEN["Chosen"],
            "Adam": {"sweep": "small-adam"},
            "Adam's rate": {"sweep": "small-adam", **CHOSEN["Chosen"]},
        },
        f"{ONE_ROUND} --model=logistic --local_steps=1",
    ),
    Table(
        "ecg",
        "fedcvd.md",
        [
            Sweep(
                "ecg-sample",
                ECG,
                "--flagfile=launch/ecg_sample.flags "
                "--algorithm=local,central,fedavg,fedprox,scaffold,fedinit,ditto,fedsm,fedala --lr=0.3,1 "
                "--last_batch=drop --validation=0.2 --rounds=20",
            )
        ],
        "In %, with 95% intervals over the test patients and two seeds. Each row's rate and round were "
        "chosen on validation data.",
        methods("fedavg fedprox scaffold fedinit")
        | _with_personal("ditto fedsm fedala")
        | methods("local central")
        | CONSTANT,
        {"mAP": {}, "mAP within sites": {"site": "WITHIN"}, "micro-F1": {"metric": "micro_f1"}, **CHOSEN},
        f"{SMALL_NETWORK} --local_steps=1 --set=fedsm.selector=logistic",
    ),
]
