"""The methods text on a run's scans, ROIs and features, as IBSI's and CLEAR's checklists ask for them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from radharm.config import Config
from radharm.data.columns import DRAWN, EXTRACTION, ROI_ORIGIN, SEQUENCE
from radharm.data.feature_names import is_feature_name
from radharm.data.modality import find_modality
from radharm.data.parameters import PARAMETERS, PROTOCOL, Kind, ScanParameter, scan_parameters
from radharm.errors import counted, joined
from radharm.evidence.run import RunEvidence
from radharm.options.roles import Role
from radharm.options.section import as_list
from radharm.plugin.extractor import Extractor
from radharm.plugin.fitting.rows import Rows, simulated_rows
from radharm.plugin.step import build
from radharm.report.joining import merged
from radharm.report.methods.corrections import introduce, plugin_details
from radharm.report.page import Paragraph
from radharm.report.wording import MAX_NAMED, capitalized, label_counts

_REPORTED = (*PROTOCOL, Kind.PER_SCAN, Kind.VERSION)
_NOT_RECORDED = "not recorded"


@dataclass(frozen=True)
class MeasuredRows:
    """A run's rows, one for each scan and ROI, and the names of their features if these are known.

    `rescaled_settings` are the extraction settings that only the rows after image correctors have.
    """

    table: pd.DataFrame
    features: Sequence[str] = ()
    rescaled_settings: Sequence[str] = ()


def extraction_paragraphs(measured: MeasuredRows, run: RunEvidence) -> list[Paragraph]:
    """Describe the cohort, and the scans and the extraction of each sequence or modality."""
    table, config = measured.table, run.config
    if table.empty:
        return [Paragraph("Features", "No features were extracted.")]
    real = table[~simulated_rows(Rows(table))].reset_index(drop=True)
    features = list(measured.features) or list(filter(is_feature_name, map(str, table.columns)))
    names = _texts(real, SEQUENCE).where(_texts(real, SEQUENCE) != "", _texts(real, "modality"))
    kinds = {str(name): rows for name, rows in real.groupby(names.replace("PT", "PET"), sort=False)}
    scans, extractions = {}, {}
    for name, rows in kinds.items():
        own = config.sequences.get(_texts(rows, SEQUENCE).iloc[0])
        extractor = build("extractor", own.extractor if own and own.extractor else config.extractor)
        modality, total = _texts(rows, "modality").iloc[0], rows.filter(items=features).notna().any().sum()
        scans[name or "Other images"] = [_scan_paragraph(rows, modality, briefly=len(kinds) > 1)]
        extractions[name or "Other images"] = list(_feature_paragraphs(rows, extractor, modality, total))
    paragraphs = [_cohort_paragraph(real, kinds, run), *merged(scans), *merged(extractions)]
    if measured.rescaled_settings:
        text = (
            "Scans that an image corrector had put on a common intensity scale were measured on that scale."
        )
        details = [("Settings", settings) for settings in measured.rescaled_settings]
        paragraphs.append(Paragraph("Features after image correction", text, details=details))
    origins = set(_texts(real, ROI_ORIGIN))
    steps = [("Segmentation", "ROIs were made by", step) for step in config.segmenters if step.use in origins]
    steps += [("Augmentation", "Data were simulated by", step) for step in config.augmenters]
    for title, work, step in steps:
        details = plugin_details(step.plugin, step.with_defaults())
        paragraphs.append(
            Paragraph(title, f"{work} {introduce(step.plugin)}.", step.plugin.citations, details)
        )
    return paragraphs


def _texts(rows: pd.DataFrame, column: str) -> pd.Series:
    """Read a column as text, which is empty where a cell or the column is missing."""
    if column not in rows:
        return pd.Series("", index=rows.index)
    return rows[column].astype(object).fillna("").map(str)


def _scans(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep one row of each scan. The stacks of one series, such as its b-values, are scans of their own."""
    keys = pd.DataFrame({name: _texts(rows, name) for name in ("patient_id", "series_uid", "stack")})
    return rows[~keys.duplicated() | (keys["series_uid"] == "")]


def _cohort_paragraph(real: pd.DataFrame, kinds: Mapping[str, pd.DataFrame], run: RunEvidence) -> Paragraph:
    """Count the scans, ROIs and rows, and what is missing."""
    scans = [counted(len(_scans(rows)), f"{name} scan".strip()) for name, rows in kinds.items()]
    text, details = f"We measured {joined(scans, len(scans))}", []
    ids = set(_texts(real, "patient_id"))
    if "" not in ids:
        text += f" of {_subjects(ids, run.config)}"
        gaps = []
        for name in dict.fromkeys([*run.config.sequences, *filter(None, kinds)]):
            lacking = ids.difference(_texts(kinds[name], "patient_id") if name in kinds else ())
            if lacking:
                gaps.append(f"{name} for {len(lacking):,}")
        if gaps:
            text += f". Missing were {joined(gaps, len(gaps))} of them"
    origins = _texts(real, ROI_ORIGIN)
    origins = ("the segmenter " + origins).mask(origins.isin(["", DRAWN]), "supplied masks").value_counts()
    sources = [f"{name} ({size:,})" if len(origins) > 1 else str(name) for name, size in origins.items()]
    text += f". The scans had {counted(len(real), 'ROI')} from {joined(sources)}"
    simulated = int(simulated_rows(Rows(run.raw)).sum())
    text += f", which gave {counted(len(run.raw) - simulated, 'row')}"
    if len(run.raw) - simulated < len(real):
        text += " with the sequences side by side"
    if simulated:
        text += f"; simulation added {simulated:,}, for {len(run.raw):,} in all"
    text += "."
    if run.patients_without_rows:
        text += f" Another {counted(len(run.patients_without_rows), 'subject')} gave no row."
    failed_rois = sum(problem.failed and bool(problem.roi_name) for problem in run.problems)
    if failed_rois:
        text += f" Another {counted(failed_rois, 'ROI')} could not be measured."
    if (_texts(real, "roi_name") != "").any():
        details.append(("ROI names", _labels(_texts(real, "roi_name"))))
    return Paragraph("Data", text, details=details)


def _subjects(ids: set[str], config: Config) -> str:
    """Count patients and phantoms. A lone ID, or one whose ROIs count as the subjects, may be either."""
    phantoms = sum("phantom" in name.casefold() for name in ids)
    subjects = [
        as_list(config.evaluate.subject),
        *(one.role_columns(Role.SUBJECT) for one in config.correctors),
    ]
    others = "subject" if len(ids) == 1 or ["roi_name"] in subjects else "patient"
    sizes = {others: len(ids) - phantoms, "phantom": phantoms}
    return joined(counted(size, noun) for noun, size in sizes.items() if size)


def _scan_paragraph(rows: pd.DataFrame, modality: str, briefly: bool) -> Paragraph:
    """Describe the acquisition. The table has every parameter, and a brief text only the foremost."""
    scans = _scans(rows)
    scanners = (_texts(scans, "acq_manufacturer") + " " + _texts(scans, "acq_model")).str.strip()
    models, missing, phrases, details = scanners[scanners != ""].nunique(), [], [], []
    if models:
        named = f" ({_labels(scanners)})" if models <= MAX_NAMED and not briefly else ""
        phrases.append(f"{counted(models, 'scanner model')}{named}")
        details.append(("Scanners", _labels(scanners)))
    else:
        missing.append("scanner model")
    record = find_modality(modality)
    own = [one for one in scan_parameters(*_REPORTED) if one.modality in (None, record)]
    expected = [one for one in own if one.expected]
    foremost = [expected[0], expected[-1]] if briefly else [*expected, *(one for one in own if one.headline)]
    for parameter in PARAMETERS.values():
        if parameter.kind not in _REPORTED:
            continue
        name, cells = parameter.label, _texts(scans, parameter.column)
        if (cells != "").any():
            details.append((capitalized(name), _parameter_values(cells, parameter)))
            if parameter in foremost:
                phrases.append(f"{name} ({_parameter_values(cells, parameter, MAX_NAMED)})")
        elif parameter in expected:
            missing.append(name)
    if (_texts(rows, "roi_voxels") != "").any():
        details.append(("ROI size", _values(_texts(rows, "roi_voxels"), "voxels")))
    sentences = [f"Acquisition: {', '.join(phrases)}."] if phrases else []
    if missing:
        sentences.append(f"The files do not record the {joined(missing)}.")
    if record and record.in_suv:
        sentences.append("Values are body-weight SUV (Vácha et al.).")
        details.append(
            ("SUV", "DICOM is converted by the rules of IBSI's manual; other files are taken as they are")
        )
    return Paragraph("Scans", " ".join(sentences), details=details)


def _labels(cells: pd.Series, limit: int = 60) -> str:
    """Give a column's one label, its labels with their counts, or beyond the limit their number."""
    stated = cells[cells != ""]
    if cells.nunique() == 1:
        return str(cells.iloc[0])
    if stated.nunique() > limit:
        return f"{stated.nunique():,} different{_unrecorded(cells)}"
    sizes = cells.replace("", _NOT_RECORDED).value_counts()
    return label_counts({str(label): size for label, size in sizes.items()}, len(sizes))


def _parameter_values(cells: pd.Series, parameter: ScanParameter, limit: int = 60) -> str:
    return _labels(cells, limit) if parameter.is_label else _values(cells, parameter.unit, limit)


def _values(cells: pd.Series, unit: str, limit: int = 60) -> str:
    """Count a column's labels or few numbers, and give the median and range of many numbers."""
    numbers = pd.to_numeric(cells[cells != ""], errors="coerce")
    if numbers.isna().any():
        return _labels(cells, limit)
    rounded = numbers.map(_rounded)
    if rounded.nunique() <= MAX_NAMED:
        return _labels((rounded + f" {unit}").str.strip().reindex(cells.index, fill_value=""))
    low, median, high = map(_rounded, numbers.quantile([0, 0.5, 1]))
    return f"median {median} {unit}".strip() + f", range {low} to {high}{_unrecorded(cells)}"


def _unrecorded(cells: pd.Series) -> str:
    empty = (cells == "").sum()
    return f"; {_NOT_RECORDED} for {empty:,}" if empty else ""


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _feature_paragraphs(
    rows: pd.DataFrame, extractor: Extractor, modality: str, total: int
) -> Iterator[Paragraph]:
    """Let the extractor describe its work, but only if the rows state its very settings."""
    stated = sorted(set(_texts(rows, EXTRACTION)) - {""})
    if not stated:
        return
    amount = f"Each ROI gave {counted(total, 'feature')}."
    expected = json.loads(json.dumps(extractor.settings(modality)))
    if any(json.loads(settings) != expected for settings in stated):
        yield Paragraph(
            "Features", amount, details=[("Settings that the rows state", one) for one in stated[:60]]
        )
        return
    description = extractor.methods_text(modality)
    cited = {name: work for name, work in extractor.citations.items() if name in description}
    text, *further = description.split("\n\n")
    yield Paragraph("Features", f"{text} {amount}", cited, [("Extraction", one) for one in further])
