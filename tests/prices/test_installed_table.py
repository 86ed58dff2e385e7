"""Only this test reads the installed genai-prices. It passes whatever the prices are."""

import json
import os
import subprocess
import sys

from tests import apart

PROGRAM = """
import json, sys
import genai_prices, pyarrow as pa, tokmill

assert sys.argv[1] not in genai_prices.__file__
costs = {}
for model in ("gpt-4o", "claude-sonnet-4-5", "gemini-2.5-flash"):
    usage = {"prompt_tokens": 3000, "completion_tokens": 700}
    ours = tokmill.chat(pa.Table.from_pylist([{"model": model, "usage": usage}])).summary
    tokens = genai_prices.Usage(input_tokens=3000, output_tokens=700)
    theirs = genai_prices.calc_price(tokens, model)
    costs[model] = ours["totals"]["cost_usd"], float(theirs.total_price)
print(json.dumps(costs))
"""


def test_a_bill_is_what_the_installed_package_says():
    frozen = str(apart.folder_of(apart.FROZEN_PRICES))
    search_path = os.environ["PYTHONPATH"].split(os.pathsep)
    others = [folder for folder in search_path if folder != frozen]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(others)}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, frozen], env=env)
    for model, (ours, theirs) in json.loads(printed).items():
        assert ours == theirs > 0, model
