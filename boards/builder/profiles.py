"""The boards: one TOML file each, with a [board] table for the build and then settings for the broker."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

BOARDS = Path(__file__).resolve().parents[1]
ROOT = BOARDS.parent


class BuildError(Exception):
    """Names the cause and the way out."""


@dataclass(frozen=True)
class Board:
    key: str
    name: str
    target: str
    architecture: str
    has_image: bool
    settings: str


def board_keys() -> list[str]:
    return sorted(file.stem for file in BOARDS.glob("*.toml"))


def read_board(key: str) -> Board:
    """`key` is a board's name, or the path of a profile."""
    file = Path(key) if key.endswith(".toml") else BOARDS / f"{key}.toml"
    if not file.is_file():
        raise BuildError(f"there is no board {key!r}; choose from {', '.join(board_keys())}")
    try:
        sections = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        board = sections.pop("board")
        lines = [f"{section}.{name} = {json.dumps(value)}\n" for section, table in sections.items() for name, value in table.items()]
        settings = "".join([f"# For {board['name']}. /etc/pipit/pipit.toml overrides these.\n", *lines])
        return Board(file.stem, board["name"], board["target"], board["architecture"], board.get("image", False), settings)
    except (ValueError, AttributeError) as error:
        raise BuildError(f"{file} is not a board's profile: {error}") from error
    except KeyError as error:
        raise BuildError(f"{file} lacks {error}; it needs a [board] table with name, target and architecture") from error
