"""Polars or DuckDB, streaming a table to uncompressed Parquet on all cores.

    dataframes.py polars|duckdb convert|categories INPUT OUTPUT [MAX_SIZE]

`convert` infers types from a sample, as both do by default, and keeps the order of the rows. `categories` gives each
column of strings the ids of its most frequent values, and 0 for the others. It prints the sizes of those dictionaries.
"""

import json
import os
import sys


def with_polars(work, source, target, max_size=None):
    import polars as pl

    scan = {".csv": pl.scan_csv, ".jsonl": pl.scan_ndjson, ".parquet": pl.scan_parquet}[os.path.splitext(source)[1]]
    table, sizes = scan(source), {}
    if work == "categories":
        names = [name for name, kind in table.collect_schema().items() if kind == pl.String]
        counts = (
            table.group_by(name).len().top_k(int(max_size), by=["len", name], reverse=[False, True]) for name in names
        )
        found = [each.to_series() for each in pl.collect_all(counts, engine="streaming")]
        # A cast to an Enum is a lookup in one hash table. It is faster than `replace_strict` and than a join.
        ids = (pl.col(each.name).cast(pl.Enum(each), strict=False).to_physical().cast(pl.Int32) + 1 for each in found)
        table, sizes = table.with_columns(each.fill_null(0) for each in ids), {each.name: len(each) for each in found}
    table.sink_parquet(target, compression="uncompressed", statistics=False)
    return sizes


def with_duckdb(work, source, target, max_size=None):
    import duckdb

    connection = duckdb.connect(config={"threads": len(os.sched_getaffinity(0))})
    table, sizes = connection.sql(f"FROM '{source}'"), {}
    if work == "categories":
        names = [name for name, kind in zip(table.columns, table.types, strict=True) if kind == "VARCHAR"]
        for name in names:
            best = f"SELECT {name} AS value FROM '{source}' GROUP BY ALL ORDER BY count(*) DESC, value LIMIT {max_size}"
            connection.execute(f"CREATE TABLE of_{name} AS SELECT value, row_number() OVER ()::INT AS id FROM ({best})")
            [(sizes[name],)] = connection.sql(f"SELECT count(*) FROM of_{name}").fetchall()
        # A cast to an ENUM takes minutes here. The joins may change the order of the rows.
        connection.execute("SET preserve_insertion_order = false")
        ids = ", ".join(f"coalesce(of_{name}.id, 0) AS {name}" for name in names)
        joins = " ".join(f"LEFT JOIN of_{name} ON rows.{name} = of_{name}.value" for name in names)
        table = connection.sql(f"SELECT rows.* REPLACE ({ids}) FROM '{source}' AS rows {joins}")
    table.write_parquet(target, compression="uncompressed")
    return sizes


if __name__ == "__main__":
    print(json.dumps({"polars": with_polars, "duckdb": with_duckdb}[sys.argv[1]](*sys.argv[2:])))
