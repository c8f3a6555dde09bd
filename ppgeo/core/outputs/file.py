"""Writing a command's output safely, when that output is one file."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import PARTIAL_PREFIX, StrPath, remove
from ppgeo.core.outputs.inputs import Inputs, require_apart
from ppgeo.core.outputs.lock import LOCK_NAME, locked


@contextmanager
def output_file(out: StrPath, suffixes: Collection[str], inputs: Inputs, overwrite: bool) -> Iterator[Path]:
    """Check and lock the output `out`, and yield a temporary path to write. It becomes `out` if the block succeeds.

    Args:
        out: The file that the user asked for.
        suffixes: The suffixes that its name may have, in lower case, such as `.csv`.
        inputs: Everything that the command reads.
        overwrite: Whether an existing `out` may be replaced.
    """
    path = Path(out)
    require(path.suffix.lower() in suffixes, f"{path}: the name must end in {' or '.join(suffixes)}")
    require(not path.is_dir(), f"{path}: is a folder")
    require_apart(path, inputs)

    def require_no_clash() -> None:
        require(overwrite or not path.exists(), f"{path}: already exists; pass --overwrite to replace it")

    require_no_clash()
    scratch = path.with_name(PARTIAL_PREFIX + path.name)
    partial = scratch / path.name
    with locked(path.with_name(f"{LOCK_NAME}-{path.name}"), path):
        remove(scratch)  # What a killed run left.
        scratch.mkdir()
        try:
            yield partial
            require_no_clash()  # Another program may have written it meanwhile.
            partial.replace(path)
        except UserError as error:  # Messages name the file that the user knows.
            raise UserError(str(error).replace(str(partial), str(path))) from error
        except OSError as error:
            if error.filename == str(partial):
                error.filename = str(path)
            raise
        finally:
            remove(scratch)
