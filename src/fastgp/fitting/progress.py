"""The bar that a long fit shows."""

import time
from typing import Any

_DELAY = 2.0  # seconds, after which a fit counts as long


class Progress:
    """Counts evaluations. `show=None` waits for a long fit, and for a terminal or notebook."""

    def __init__(self, show: bool | None) -> None:
        self._show, self._count, self._began = show, 0, time.monotonic()
        self._bar: Any = None

    def advance(self, value: float) -> None:
        """Records one evaluation of the objective."""
        self._count += 1
        if self._bar is not None:
            self._bar.set_postfix_str(f"objective {value:.2f}", refresh=False)
            self._bar.update()
        elif self._show or (self._show is None and time.monotonic() - self._began > _DELAY):
            from tqdm.auto import tqdm

            hide = False if self._show else None  # None leaves it to tqdm
            self._bar = tqdm(desc="fit", unit=" evaluations", initial=self._count, disable=hide)

    def close(self) -> None:
        """Ends the bar's line."""
        if self._bar is not None:
            self._bar.close()
