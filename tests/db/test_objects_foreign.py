"""What lies at a URL, and is no checkpoint, is named as it is on a disk."""

import pytest

import blobnet
from support.stores import put


@pytest.mark.parametrize("names", [None, ["w"]])
@pytest.mark.parametrize(
    ("data", "words"), [(b"<html>Sign in</html>", "HTML"), (b"GGUF\3\0\0\0" + bytes(99), "GGUF")]
)
def test_a_foreign_object_is_named(url, data, words, names):
    put(f"{url}/model.minidb", data)
    with pytest.raises(blobnet.Error, match=words) as raised:
        blobnet.load(f"{url}/model.minidb", names=names)
    assert not isinstance(raised.value, blobnet.CorruptDBError)
