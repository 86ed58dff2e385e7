"""Run as a script, this module replays every drafter. Its test runs it with bounds checks on."""

import os
import subprocess
import sys

from tests import oracles

ALPHABETS = ([0], [0, 1], [0, 1, 2, 2**31 - 1], range(30), range(5000))


def test_no_request_takes_a_drafter_out_of_bounds():
    command = [sys.executable, "-m", "tests.serving.test_memory_safety"]
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    ran = subprocess.run(command, cwd=oracles.ROOT, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "survived\n"), ran.stderr


def main():
    from tests.serving.test_drafters import CHAINS, SWEEPS, made_up_requests, traffic_of
    from tokmill.serving.replay import Replayer
    from tokmill.serving.specs import parse_specs

    at_defaults = [*SWEEPS.keys(), "ceiling"]
    for spec in (*SWEEPS.values(), *at_defaults, *CHAINS):
        for alphabet in ALPHABETS:
            replayer = Replayer(parse_specs([spec]), with_histograms=True)
            for seed, longest in enumerate([0, 1, 3, 12, 50, 1500]):
                requests = made_up_requests(seed, count=8, longest=longest, alphabet=alphabet)
                replayer.replay(traffic_of(requests))
                replayer.replay(traffic_of(requests[:3], max_tokens=1 + longest // 3))
    print("survived")


if __name__ == "__main__":
    main()
