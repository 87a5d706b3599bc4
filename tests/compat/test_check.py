import json
from pathlib import Path

import pytest

from cukiln.compat.rules import Machine, judge
from cukiln.targets.facts import Version, parse_driver
from cukiln.targets.target import parse_target

OBSERVED = json.loads((Path(__file__).parents[1] / "data/loads/observed.json").read_text())


def verdict(built_as, gpu, driver):
    toolkit, target = built_as.split(":")
    return judge(parse_target(target), Version.parse(toolkit), Machine(gpu, parse_driver(driver)))


@pytest.mark.parametrize("name", [it for it in OBSERVED["images"] if not it.endswith("fatbin")])
def test_rules_match_what_a_real_driver_did(name):
    image = OBSERVED["images"][name]
    loads = verdict(image["entries"][0]["built_as"], 90, OBSERVED["driver"]).verdict != "fails"
    assert loads == (image["observed"]["default"]["error"] is None)


@pytest.mark.parametrize(
    ("built_as", "gpu", "driver", "expected"),
    [
        ("12.9:sm_80", 89, "525", "native"),
        ("12.9:sm_86", 80, "580", "no-code-for-gpu"),
        ("12.9:sm_80", 87, "580", "no-code-for-gpu"),
        ("12.9:sm_100a", 103, "580", "arch-specific-code"),
        ("12.9:sm_100f", 103, "580", "native"),
        ("12.9:compute_100f", 120, "580", "arch-specific-code"),
        ("12.6:compute_80", 87, "555", "jit"),
        ("12.9:compute_80", 90, "550", "ptx-newer-than-driver"),
        ("13.0:sm_90", 90, "575", "driver-older-than-runtime"),
    ],
)
def test_documented_rules(built_as, gpu, driver, expected):
    answer = verdict(built_as, gpu, driver)
    assert (answer.cause or answer.verdict) == expected
