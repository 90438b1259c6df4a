"""Tables in and out: CSV, TSV, XLSX or Parquet by suffix, read as users really save them."""

from radharm.tables.load import TableSource, load_table, naming
from radharm.tables.read import read_table
from radharm.tables.write import check_writable, write_table

__all__ = ["TableSource", "check_writable", "load_table", "naming", "read_table", "write_table"]
