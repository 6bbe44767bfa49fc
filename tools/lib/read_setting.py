"""Usage: read_setting.py KEY CONFIG [key=value...]

Prints the value that the arguments or the file give to a dotted key, or nothing if neither does.
"""

import json
import os
import sys
from pathlib import Path


def flatten(tree: dict[str, object], prefix: str = "") -> dict[str, object]:
    settings: dict[str, object] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            settings |= flatten(value, f"{prefix}{key}.")
        else:
            settings[prefix + key] = value
    return settings


def main() -> None:
    wanted, config, *overrides = sys.argv[1:]
    settings = flatten(json.loads(Path(config).read_text(encoding="utf-8-sig")))
    for override in overrides:
        key, _, value = override.partition("=")
        settings[key] = value
    print(os.path.expanduser(str(settings.get(wanted, ""))))


if __name__ == "__main__":
    main()
