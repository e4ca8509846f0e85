"""The `lidarkd` command: it parses arguments and calls the library.

Each command imports what it needs, so that `--help` answers at once.
"""

import gc
import io
import sys

from typer import Typer

from lidarkd_edu.cli.data import check, download, simulate
from lidarkd_edu.cli.importing import import_
from lidarkd_edu.cli.labelling import evaluate, predict, show, submit
from lidarkd_edu.cli.marking import mark
from lidarkd_edu.cli.training import ablate, demo, train
from lidarkd_edu.support.errors import LidarKDError, is_out_of_memory

app = Typer(
    help="LiDAR semantic segmentation with knowledge distillation. Start with `lidarkd demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, check, simulate, download, train, predict, evaluate, submit, show, ablate):
    app.command()(command)
app.command("import")(import_)
app.command()(mark)


def main() -> None:
    """Run the program. A user's mistake ends in one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal can show every name.
    try:
        app(_name_bare_init(sys.argv[1:]), prog_name="lidarkd")
    except LidarKDError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Check that path, its permissions and the disk's free space.")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(
            "Error: memory ran out. Close other programs, or use a smaller --preset, a lower "
            "train.batch_size, or --device cpu."
        )
    finally:
        if "triton" in sys.modules:
            gc.unfreeze()  # Triton would print its frozen objects as leaks.
        else:
            gc.freeze()  # Spares the exit a pointless search for garbage among torch's objects.


def _name_bare_init(words: list[str]) -> list[str]:
    """`--init` with no model means the shipped student. Typer has no optional values."""
    following = [*words[1:], "--"]
    return [
        "--init=shipped" if word == "--init" and after.startswith("--") else word
        for word, after in zip(words, following, strict=False)
    ]
