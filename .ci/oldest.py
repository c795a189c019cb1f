"""Prints a pip requirement for the oldest release that pyproject.toml allows of each library."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for need in project["dependencies"] + extras["ray"] + extras["tensorboard"]:
    name, bound = need.split(">=")
    print(f"{name}=={bound}")
