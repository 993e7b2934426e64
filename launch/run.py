"""Starts a job from a checkout, for a scheduler that wants a script.

python launch/run.py sweep --flagfile=launch/fed_ecg_best.flags --data=prepared/ecg --workdir=runs/best
"""

from fedjax_cvd.cli.main import main

if __name__ == "__main__":
    main()
