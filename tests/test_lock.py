from pathlib import Path

from packaging.requirements import Requirement

LOCK = Path(__file__).parents[1] / "requirements.lock"


def test_the_lock_holds_only_exact_versions_and_names_no_host_or_path():
    text = LOCK.read_text(encoding="utf-8")
    assert "/" not in text
    pins = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    assert "torch" in {pin.name for pin in pins}
    for pin in pins:
        (version,) = pin.specifier
        assert version.operator == "=="
        assert "+" not in version.version, "a local build, such as +cpu, exists on only one index"
