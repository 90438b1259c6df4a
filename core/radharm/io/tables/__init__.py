"""Tables in and out: CSV, TSV, XLSX or Parquet by suffix, read as users really save them."""

from radharm.io.tables.load import load_table, naming
from radharm.io.tables.read import read_table
from radharm.io.tables.sources import Tables, TableSource
from radharm.io.tables.write import check_writable, write_table

__all__ = ["TableSource", "Tables", "check_writable", "load_table", "naming", "read_table", "write_table"]
