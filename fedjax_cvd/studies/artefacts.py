"""What a report shows beyond the scores, written once a sweep is finished."""

from fedjax_cvd.data.federation import Federation
from fedjax_cvd.results import Results
from fedjax_cvd.studies import contours, published


def write(results: Results, federation: Federation) -> None:
    if federation.description.task == "segmentation":
        contours.write(results, federation)
    if benchmark := federation.description.benchmark:
        published.write(results.path, benchmark)
