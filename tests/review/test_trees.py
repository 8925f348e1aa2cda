"""A tree made of symbolic links is read as an import would read it."""

import pytest

from gen.review import trees
from tests.review.running import tree


@pytest.fixture
def plain(tmp_path):
    folder = tree(
        tmp_path / "plain", **{"v1.__init__": "", "v1.core.pool": "x = 1", "envs": "y = 2"}
    )
    (folder / "vllm" / "v1" / "sizes.json").write_text("{}")
    return folder


def content(folder):
    read = trees.read(folder)
    return read.modules, read.data


@pytest.mark.parametrize("linked", ["", "vllm", "vllm/*"])
def test_the_root_the_package_or_its_entries_may_be_links(plain, tmp_path, linked):
    for target in plain.glob(linked) if linked else [plain]:
        link = tmp_path / "links" / target.relative_to(plain)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    assert "vllm.v1.core.pool" in content(plain)[0]
    assert content(tmp_path / "links") == content(tmp_path / "links" / "vllm") == content(plain)


def test_the_package_may_link_to_a_folder_with_another_name(plain):
    expected = content(plain)
    (plain / "vllm").symlink_to((plain / "vllm").rename(plain.parent / "checkout"))
    assert content(plain / "vllm") == expected


def test_loops_and_dead_links_add_nothing(plain):
    expected, core = content(plain), plain / "vllm" / "v1" / "core"
    for name, target in {"up": "..", "root": "../../..", "me.py": "me.py", "gone.py": "x"}.items():
        (core / name).symlink_to(target)
    assert content(plain) == expected


def test_a_folder_that_is_linked_twice_has_both_names(plain):
    (plain / "vllm" / "v2").symlink_to("v1")
    assert {"vllm.v1.core.pool", "vllm.v2.core.pool"} <= content(plain)[0].keys()
