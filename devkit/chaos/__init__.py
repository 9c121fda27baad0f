"""Fault injection on real brokers and workers. The simulation and tests share its app, load and model."""

from pathlib import Path

APP_DIRECTORY = Path(__file__).with_name("app")
