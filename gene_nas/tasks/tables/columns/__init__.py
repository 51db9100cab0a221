"""One class for each kind of column. It fits itself, encodes cells, names its inputs and writes its part of ONNX."""

from gene_nas.tasks.tables.columns.category import Category
from gene_nas.tasks.tables.columns.column import Column, Continuous, Ignored, Indicator
from gene_nas.tasks.tables.columns.date import Date
from gene_nas.tasks.tables.columns.number import Number
from gene_nas.tasks.tables.columns.text import Text

__all__ = ["AnyColumn", "Category", "Column", "Continuous", "Date", "Ignored", "Indicator", "Number", "Text"]

AnyColumn = Number | Date | Category | Text | Ignored
