from support.cli import blobnet_command, report


def test_every_operator_is_listed_with_its_version():
    entries = {entry["name"]: entry for entry in report("ops")}
    assert {"FC", "Checkpoint", "conv2d"} <= entries.keys()
    assert (entries["FC"]["version"], entries["leaky_relu"]["version"]) == (0, 1)
    assert "slope" in entries["leaky_relu"]["history"][0]["note"]
    assert entries["Scale"]["arguments"] == [
        {"name": "scale", "type": "float", "required": False, "default": 1.0}
    ]


def test_one_operator_is_described():
    assert "Arguments: top_k (int, default 1)" in blobnet_command("ops", "Accuracy").stdout


def test_a_near_miss_gets_a_suggestion():
    assert "Did you mean 'SpatialBN'?" in blobnet_command("ops", "spacialbn", status=2).stderr
