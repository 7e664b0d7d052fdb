"""A toy map. It needs this file, and one line in the registry."""

import pyarrow.compute as pc

from shardwright.pipelines.build.stage import Map


class LowerCase(Map):
    """Puts the column `note` in lower case."""

    @classmethod
    def applies(cls, plan):
        return True

    @classmethod
    def fingerprint(cls, plan):
        return ["lower case"]

    def apply(self, partition, batches, context):
        for rows in batches:
            if "note" in rows.batch.columns:
                rows.batch.columns["note"] = pc.utf8_lower(rows.batch.columns["note"])
            yield rows
