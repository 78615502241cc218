"""Dispatch tables at run time: load one, choose by it, notice that it is stale. No pandas, scipy or rich."""

from bakeoff.harness.dispatch.tables.table import Table
from bakeoff.harness.dispatch.tables.table_file import TableLike, as_table, load_table, save_table
from bakeoff.harness.dispatch.tables.tree import EAGER, GRAPH, MODES, Leaf, Node, Split, Tree
