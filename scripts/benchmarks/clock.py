"""The calendar of a Pegel that runs with `--clock-file`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2030, 1, 25, tzinfo=UTC)


class Clock:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "clock"
        self.arguments = ["--clock-file", str(self._file)]
        self.set(timedelta())

    def set(self, since_start: timedelta) -> None:
        """Pegel never sees half a file."""
        draft = self._file.with_suffix(".new")
        draft.write_text((START + since_start).isoformat())
        draft.replace(self._file)
