"""Files -> tables and sound."""

from typing import TYPE_CHECKING

from torchbayes.core.lazy import on_first_use

if TYPE_CHECKING:
    from torchbayes.data.bundled import bundled_path
    from torchbayes.data.formats.audio import read_audio
    from torchbayes.data.tables import read_table
else:  # so that using a model never waits for pandas
    __getattr__, __dir__ = on_first_use(
        __name__, {"formats.audio": ["read_audio"], "bundled": ["bundled_path"], "tables": ["read_table"]}
    )

__all__ = ["bundled_path", "read_audio", "read_table"]
