import sys

import pytest

from benchmarks.timing import measured


def test_a_commands_peak_is_its_own_however_much_the_benchmark_holds():
    held = b"x" * 300_000_000
    program = "import time; own = b'x' * 100_000_000; time.sleep(0.5); print(len(own))"
    output, peak = measured(sys.executable, "-c", program)
    assert output == "100000000\n"
    assert 100e6 < peak.resident < 150e6 < len(held)
    assert 100e6 < peak.private < peak.resident


def test_a_failed_command_ends_the_benchmark_with_its_message():
    with pytest.raises(SystemExit, match="no room"):
        measured(sys.executable, "-c", "raise SystemExit('no room')")
