"""The built-in ops and their variants. Importing this package registers them, and compiles nothing."""

from bakeoff.variants import cumsum, index_select, kthvalue, sample, sort, sum, topk, topk_varlen
