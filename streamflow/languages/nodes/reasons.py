"""The dead-letter reasons that several lowering steps raise."""

from __future__ import annotations

CONFLICTING_DUPLICATE = "platform.conflicting_duplicate"
EARLY_ARRIVAL = "platform.early_arrival"
STALE_ARRIVAL = "platform.stale_arrival"
UNEXPECTED_ARRIVAL = "platform.unexpected_arrival"
TARGET_AMBIGUOUS = "platform.target_ambiguous"
TARGET_UNREACHABLE = "platform.target_unreachable"
