"""The tables in the pages on outcomes, privacy, faults and methods."""

from benchmarks.tables.declared.parts import (
    AGES,
    BLOOD,
    BRCA,
    CHOSEN,
    CONSTANT,
    ECG,
    HD,
    HF_TIMES,
    ONE_ROUND,
    SMALL_NETWORK,
    methods,
)
from benchmarks.tables.table import Sweep, Table

_GLOBAL_AND_PERSONAL = {"Global model": {}, "Personal models": {"personal": True}}
_LOCAL = {"`local`": {"personal_name": "local"}}
_GENERAL = (
    "fedavg fednova fedexp mime qfedavg afl fedce fedbn fedper lg-fedavg fedrep fedbabu fedrod moon fedlc "
    "apfl per-fedavg fedamp ifca feddf gossip"
)

TABLES = [
    Table(
        "survival",
        "outcomes.md",
        [
            Sweep("brca", BRCA, "--preset=tcga-brca"),
            Sweep("hf-times", HF_TIMES, "--preset=heart-failure-survival"),
        ],
        "Harrell's C on all test patients, with 95% intervals. Rates and rounds were chosen on validation "
        "data.",
        methods("fedavg fedadam local central ridge-pooled"),
        {
            "Breast cancer": {},
            "FLamby's, ± SD": {
                "export": "published",
                "heading": "Harrell's C",
                "result": "published",
                "digits": 3,
            },
            "Heart failure": {"sweep": "hf-times"},
        },
        ONE_ROUND,
    ),
    Table(
        "private-table",
        "privacy.md",
        [Sweep("privacy", HD, "--preset=privacy")],
        "FedAvg's test scores, with 95% intervals over patients and three seeds. Each row's rate and round "
        "were chosen on validation data.",
        {
            **{f"ε = {e}": {"method": "fedavg", "experiment": f"dp-sgd.epsilon={e}"} for e in (0.5, 1, 3, 8)},
            "Clip only": {"method": "fedavg", "experiment": "dp-sgd.noise=0"},
            "No privacy": {"method": "fedavg", "experiment": "privacy=none"},
        },
        {
            "AUC": {},
            "Accuracy (%)": {"metric": "accuracy"},
            "ε shown by the canaries": {"export": "privacy", "heading": "ε shown by canaries", "digits": 2},
            **CHOSEN,
        },
        ONE_ROUND,
    ),
    Table(
        "attack",
        "robustness.md",
        [
            Sweep(
                "attack",
                BLOOD,
                "--model=mlp --partition=iid --clients=10 --lr=0.01,0.03 --rounds=10 --eval_every=0 "
                "--seeds=0-2 --aggregator=mean,median --fault=sign-flip --set=sign-flip.scale=5 "
                "--set=sign-flip.share=0,0.2,0.4",
            )
        ],
        "Test accuracy in %, with 95% intervals over images and three seeds, at the rate chosen on "
        "validation data.",
        {"`mean`": {"method": "fedavg"}, "`median`": {"method": "fedavg (aggregator=median)"}} | CONSTANT,
        {f"{n} faulty clients": {"experiment": f"sign-flip.share={n / 10:g}"} for n in (0, 2, 4)},
        f"{ONE_ROUND} --model=logistic",
    ),
    Table(
        "ecg-age",
        "outcomes.md",
        [Sweep("ecg-age", AGES, "--preset=ecg-age --seeds=0,1")],
        "RMSE of the age in years, with 95% intervals over patients and two seeds. The rate is the preset's, "
        "and the round was chosen on validation data.",
        methods("fedavg local central") | CONSTANT,
        {"All test records": {}, "Within sites": {"site": "WITHIN"}},
        SMALL_NETWORK,
    ),
    Table(
        "private-ecg",
        "privacy.md",
        [
            Sweep(
                "private-ecg",
                ECG,
                "--set=resnet1d-compact.norm=group --rounds=12 --eval_every=4 --batch_size=64 --lr=1,3 "
                "--validation=0.2 --privacy=dp-sgd,none --set=dp-sgd.epsilon=1,3,8 --set=dp-sgd.clip=0.25",
            )
        ],
        "FedAvg with one seed, and 95% intervals over the test patients. Each row's rate and round were "
        "chosen on validation data.",
        {
            **{f"ε = {e}": {"method": "fedavg", "experiment": f"dp-sgd.epsilon={e}"} for e in (1, 3, 8)},
            "No privacy": {"method": "fedavg", "experiment": "privacy=none"},
            "Constant predictor": {"method": "constant predictor", "experiment": "privacy=none"},
        },
        {"mAP (%)": {}, "Macro AUC": {"metric": "macro_auc"}, **CHOSEN},
        f"{ONE_ROUND} --local_steps=1 --batch_size=4 --set=dp-sgd.epsilon=1,3,8",
    ),
    Table(
        "methods-skew",
        "methods.md",
        [Sweep("methods-skew", BLOOD, "--preset=methods-skew --lr=0.03,0.1 --seeds=0-2")],
        "Accuracy in %, with 95% intervals over images and three seeds, at the rate chosen on validation "
        "data.",
        methods(f"{_GENERAL} fedntd fedrs fedproto central")
        | _LOCAL
        | {"each client's commonest class": {"personal_name": "each client's*"}}
        | CONSTANT,
        _GLOBAL_AND_PERSONAL,
        f"{SMALL_NETWORK} --local_steps=1 --lr=0.03",
    ),
    Table(
        "methods-ecg",
        "methods.md",
        [Sweep("methods-ecg", ECG, "--preset=methods-ecg --lr=0.3,1 --validation=0.2 --last_batch=drop")],
        "mAP in % over all sites, at the rate chosen on validation data. There is one seed, so the 95% "
        "intervals are over the test patients alone.",
        methods(f"{_GENERAL} central") | _LOCAL | CONSTANT,
        _GLOBAL_AND_PERSONAL,
        f"{SMALL_NETWORK} --local_steps=1 --lr=0.03",
    ),
]
