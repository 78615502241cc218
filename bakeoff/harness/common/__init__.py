"""What every other package uses: errors, failures, dtypes and files. Importing it loads no torch."""

from bakeoff.harness.common.build_cache import cached_file
from bakeoff.harness.common.clock import off_the_clock
from bakeoff.harness.common.dtypes import DType, parse_dtypes
from bakeoff.harness.common.errors import (
    BadDeclaration,
    InvalidArgument,
    InvalidSizes,
    StaleTable,
    Unsupported,
    WrongResult,
    counted,
    located,
    nearest,
    unknown,
    warn,
    whole_number,
)
from bakeoff.harness.common.failures import FAULTS, Failure, Kind, Status
from bakeoff.harness.common.files import PACKAGE, make_folder, parse_toml, read_text, write_whole
from bakeoff.harness.common.hardware import architecture_of, hardware_of
from bakeoff.harness.common.outputs import OutputKind
from bakeoff.harness.common.text import Style, TextTable, speaker
