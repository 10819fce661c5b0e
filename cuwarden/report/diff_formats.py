"""The formats of `diff`."""

from cuwarden.diff.results import Comparison
from cuwarden.report import diff_json, diff_text
from cuwarden.report.view import Formats

FORMATS: Formats[Comparison] = {
    "text": lambda result, view: diff_text.text(result, view.terminal, view.everything),
    "json": lambda result, _: diff_json.comparison(result),
}
