"""What `fit` can be asked about a statistician's fit, beyond its table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from separatrix.readers.files import open_source
from separatrix.readers.schema import Options
from separatrix.report import estimates, records, study
from separatrix.report.document import Section
from separatrix.report.inference import Findings


@dataclass(frozen=True)
class Answers:
    sections: list[Section]
    record: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True)
class Questions:
    effects: bool = False
    diagnostics: bool = False
    contrast: Mapping[str, float] | None = None
    smaller: str | None = None  # A formula to compare with.
    new_rows: str | None = None  # A file to predict for.

    def answers(
        self, findings: Findings, refit: Callable[[str], Findings], options: Options
    ) -> Answers:
        """`refit` fits another formula to the same file. `options` say how files are spelled."""
        found = Answers([], {}, [])

        def add(key: str, value: Any, section: Section) -> None:
            found.record[key] = records.plain(value)
            found.sections.append(section)

        if self.effects:
            effects, reasons = estimates.marginal_effects(findings)
            add("marginal_effects", effects, study.marginal_effects(findings, effects, reasons))
        if self.contrast:
            contrast = estimates.contrast(findings, self.contrast)
            add("contrast", contrast, study.contrast(findings, self.contrast, contrast))
        if self.smaller:
            test = estimates.comparison(findings, refit(self.smaller))
            add("comparison", test, study.comparison(findings, self.smaller, test))
        if self.new_rows:
            if isinstance(table := open_source(self.new_rows, options), str):
                raise ValueError("--predictions needs a table with named columns.")
            rows, notes = estimates.predictions(findings, table, options)
            add("predictions", rows, study.predictions(findings, rows))
            found.notes.extend(f"In {self.new_rows}: {note}" for note in notes)
        if self.diagnostics:
            checks = study.diagnostics_record(findings)
            found.record.update({key: records.plain(value) for key, value in checks.items()})
            found.sections.append(study.diagnostics(findings, checks))
        return found
