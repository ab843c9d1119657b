"""All the wording of reports: a function for each kind of result makes its document."""

from collections.abc import Callable
from typing import Any

from scalebench import results
from scalebench.report.content import checks, comparison, links, prediction, reader, sweep, tuning
from scalebench.report.content.watching import watched_document
from scalebench.report.document import Document

_DOCUMENTS: dict[type, Callable[..., Document]] = {
    results.Report: sweep.sweep_document,
    results.Reports: sweep.series_document,
    results.Comparison: comparison.comparison_document,
    results.CommReport: links.links_document,
    results.ReaderReport: reader.reader_document,
    results.Tuning: tuning.tuning_document,
    results.Prediction: prediction.prediction_document,
    results.Verification: checks.verification_document,
    results.Checkup: checks.checkup_document,
    results.Models: checks.models_document,
}


def document_of(result: results.Result, **detail: Any) -> Document:
    """`detail` is the fields of `sweep_sections.Sweep`. Other results have only one form."""
    make = _DOCUMENTS[type(result)]
    if isinstance(result, results.Report) and result.watch:
        make = watched_document
    return make(result, **detail) if isinstance(result, results.Report) else make(result)
