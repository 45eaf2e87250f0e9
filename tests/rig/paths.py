"""The checkout, and the cache that tests/install fills."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pipit"
KAFKA_CLASSPATH = f"{CACHE}/kafka/*"
BUILT_CLIENTS = CACHE / "clients"
