import shutil
from pathlib import Path

from ppgeo.datasets.shards.reader import Shards


def test_stored_shards_keep_their_fingerprint(tmp_path):
    """Runs record it, and refuse to continue on shards that give another."""
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    assert Shards(tmp_path / "shards").fingerprint() == "f13676d3190dc615"
