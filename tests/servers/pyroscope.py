"""The rules of Pyroscope's Push API, and of Go's pprof parser behind it."""

import gzip

from ingest import Frame, Sample
from protoc import decode, require

PATH = "/push.v1.PusherService/Push"
LOCKS = ("contentions/count delay/nanoseconds", "contentions/count")
# For each name, the sample types and the period type that Grafana knows it by.
TYPES = {"process_cpu": [("samples/count cpu/nanoseconds", "cpu/nanoseconds")],
         "off_cpu": [("off_cpu/nanoseconds", "/")], "probe": [("hits/count", "/")],
         "memory": [("alloc_objects/count alloc_space/bytes", "space/bytes"),
                    ("inuse_objects/count inuse_space/bytes", "space/bytes")],
         "mutex": [LOCKS], "block": [LOCKS],
         "sideband_problems": [("sideband_problems/count", "/")]}


def receive(ingester, headers, body):
    require(headers["Content-Type"] == "application/proto", "wrong content type", 415)
    request = decode("pyroscope.proto", "PushRequest", body)
    require(len(request["series"]) == 1, "one series a request")
    series = request.child("series")
    require(len(series["samples"]) == 1, "one profile a request")
    labels = [(pair.text("name"), pair.text("value")) for pair in series["labels"]]
    raw = series.child("samples").one("raw_profile", b"")
    raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    profile = decode("pyroscope.proto", "Profile", raw, status=500)
    strings = [text.decode() for text in profile["string_table"]]
    require(strings and strings[0] == "", "string 0 is not empty", 500)

    def type_of(message):
        return strings[message.one("type")] + "/" + strings[message.one("unit")]

    types = [type_of(message) for message in profile["sample_type"]]
    require((" ".join(types), type_of(profile.child("period_type")))
            in TYPES.get(dict(labels).get("__name__"), []), "wrong sample types or period type")
    require((("__delta__", "false") in labels) == types[0].startswith("alloc_"),
            "allocations would be taken for totals")
    labels = [pair for pair in labels if pair[0] != "__delta__"]
    require((profile.one("period") > 0) == (len(types) == 2), "wrong period")
    frames = read_locations(profile, strings)
    samples = []
    for sample in profile["sample"]:
        require(len(sample["value"]) == len(types), "one value for each type")
        require(all(label.one("str") for label in sample["label"]), "a label would be dropped")
        pairs = [(strings[at.one("key")], strings[at.one("str")]) for at in sample["label"]]
        stack = [frame for number in sample["location_id"] for frame in frames[number]]
        samples.append(Sample(stack, sample["value"][0], sample["value"][-1], pairs))
    return ingester.take(labels, profile.one("time_nanos"), samples, len(raw))


def read_locations(profile, strings):
    tables = {}
    for name in ("mapping", "location", "function"):
        ids = [entry.one("id") for entry in profile[name]]
        require(ids == list(range(1, len(ids) + 1)), f"{name} ids are not 1 to N")
        tables[name] = dict(zip(ids, profile[name]))
    for mapping in profile["mapping"]:
        require(mapping.one("has_functions") and strings[mapping.one("filename")], "mapping")
        require(mapping.one("build_id") < len(strings), "string index")
    frames = {}
    for number, location in tables["location"].items():
        require(location["line"], "a location has no line")
        mapping = tables["mapping"][location.one("mapping_id")] if location["mapping_id"] else None
        address = max(location.one("address"), mapping.one("memory_limit") if mapping else 0)
        frames[number] = []
        for line in location["line"]:
            function = tables["function"][line.one("function_id")]
            require(function.one("system_name") < len(strings), "string index")
            frames[number].append(Frame(strings[function.one("name")],
                                        strings[function.one("filename")],
                                        line.one("line"), address))
    return frames
