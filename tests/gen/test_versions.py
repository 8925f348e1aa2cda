"""An unknown version is judged as the nearest earlier release."""

import pytest

from gen.run import versions
from gen.run.releases import table


def judged(connector, **installed):
    installed = {name.replace("_", "-"): text for name, text in installed.items()}
    release = versions.nearest_earlier(table().connectors[connector], installed)
    return release and (release.name, versions.is_exactly(release, installed))


@pytest.mark.parametrize(
    ("vllm", "expected"),
    [
        ("0.34.0", ("0.34.0", True)),
        ("0.34", ("0.34.0", True)),
        ("0.34.0+cpu", ("0.34.0", True)),
        ("0.34.0.post1", ("0.34.0", False)),
        ("0.34.1.dev7+g1234567.d20260101", ("0.34.0", False)),
        ("0.35.0.dev1", ("0.34.0", False)),
        ("0.35.0rc2", ("0.34.0", False)),
        ("0.10.2", ("0.9.1", False)),
        ("0.20.0", ("0.13.0", False)),
        ("0.9.0", None),
        ("0.1.0", None),
        ("99.0", (table().newest, False)),
        ("0.1.dev1+g1234567", (table().newest, False)),  # from a clone without tags
        ("dev", (table().newest, False)),
    ],
)
def test_versions_of_vllm_are_in_pep_440_order(vllm, expected):
    assert judged("nixl-pull", vllm=vllm) == expected


def test_only_releases_that_have_the_connector_count():
    assert judged("mooncake", vllm="0.28.0") is None
    assert judged("offloading", vllm="0.28.0") == ("0.13.0", False)


@pytest.mark.parametrize(
    ("vllm", "lmcache", "expected"),
    [
        ("0.35.0", "0.4.6", ("0.35.0", True)),
        ("0.35.1", "0.5.0", ("0.35.0", False)),
        ("0.30.0", "0.4.6", ("0.35.0", False)),
        ("0.35.0", "0.5.7.post1", ("lmcache-0.5.7.post1", False)),
        ("0.33.0", "0.5.7.post2", ("lmcache-0.5.7.post1", False)),
        ("0.35.0", "0.3.0", None),
    ],
)
def test_a_connectors_own_package_goes_first(vllm, lmcache, expected):
    assert judged("lmcache-mp", vllm=vllm, lmcache=lmcache) == expected


def test_a_later_candidate_is_judged_as_the_earlier_one():
    found = judged("ascend-mooncake", vllm="0.13.0", vllm_ascend="0.13.0rc2")
    assert found == ("ascend-0.13.0rc1", False)
