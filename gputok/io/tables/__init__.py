"""Tables: delimited text, JSON lines, Parquet, Arrow and data frames."""

from gputok.io.tables.frame import ColumnName, Frame
from gputok.io.tables.reading import TableSource, read_frame, read_frames, table_label

__all__ = ["ColumnName", "Frame", "TableSource", "read_frame", "read_frames", "table_label"]
