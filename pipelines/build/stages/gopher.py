"""The stage that drops the documents which break one of Gopher's rules. Each is counted under the first."""

import collections

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.row_texts import RowTexts
from shardwright.pipelines.build.screening import ScreenRows
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.stage import DROP, Selection
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.text.gopher_rules import MANY_WORDS, PASSES, RULES, broken_rules
from shardwright.schemas.errors import option
from shardwright.schemas.formatting import listed

_ASKED_BY = option("filter", "gopher")


class ApplyRules(ScreenRows):
    name, title = "gopher", "Applying Gopher's rules"

    @classmethod
    def stage(cls) -> type[Selection]:
        return Gopher

    def judge(self, rows: SourceRows, counts: collections.Counter[str]) -> NDArray:
        rules = broken_rules(RowTexts(self.job, _ASKED_BY).joined(rows))
        if rows.batch.rest:  # Its first part alone has millions of characters.
            rules[0] = MANY_WORDS
        drops = np.zeros(len(broken := np.flatnonzero(rules != PASSES)), DROP)
        drops["row"], drops["reason"] = broken, rules[broken]
        counts.update({RULES[rule]: count for rule, count in enumerate(np.bincount(rules[broken]).tolist())})
        return drops

    def nothing_left(self, counts: collections.Counter[str]) -> str:
        options, reasons = self.plan.options, listed([f"{rule}: {count:,}" for rule, count in counts.most_common()], 3)
        remedy = "Its rules are for whole documents in English, so leave it out"
        if self.plan.is_text and not options.whole_documents:
            remedy = f"Each line is a row here. To judge whole files, pass {option('whole_documents', True)}"
        return f"{_ASKED_BY} drops every row ({reasons}). {remedy}."

    def finalize(self) -> None:
        if self.num_tasks():
            self.job.note(self.name, RowTexts(self.job, _ASKED_BY).notes)
        super().finalize()


class Gopher(Selection):
    steps, reasons = (ApplyRules,), tuple(f"gopher: {rule}" for rule in RULES)

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.options.filter == "gopher"

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        return bool(request.options.filter or request.append)

    def example(self, rows: SourceRows, drop: np.void) -> tuple[str, None]:
        return RowTexts(self.job, _ASKED_BY).excerpt(rows, drop["row"]), None
