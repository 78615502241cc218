"""The built-in ops and their variants. Importing this package registers them, and compiles nothing."""

from bakeoff.variants import index_select, sort, sum, topk, topk_varlen
