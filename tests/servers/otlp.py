"""The rules of OTLP's profiles, and those that Pyroscope adds when it converts them."""

import gzip
import re

from ingest import LINKS, MIB, Frame, Sample
from protoc import Message, Refusal, require

PATH = "/v1development/profiles"
# Pyroscope adds these labels, and service_name beside service.name.
ADDED = ("__delta__", "__otel__")
# Pyroscope takes a profile's name from its period, except for CPU time.
PERIODS = {"samples/count": ["cpu/nanoseconds"], "off_cpu/nanoseconds": ["off_cpu/nanoseconds"],
           "hits/count": ["probe/count"], "alloc_space/bytes": ["memory/bytes"],
           "inuse_space/bytes": ["memory/bytes"],
           "delay/nanoseconds": ["mutex/count", "block/count"],
           "sideband_problems/count": ["sideband_problems/count"]}


def decode(body):
    """With OpenTelemetry's own bindings. They are imported late, since that takes a while."""
    from google.protobuf import message, unknown_fields
    from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2

    def plain(value):
        if not isinstance(value, message.Message):
            return value.encode() if isinstance(value, str) else value
        require(not len(unknown_fields.UnknownFieldSet(value)), "an unknown field")
        return Message({field.name: [plain(one) for one in (held if field.is_repeated else [held])]
                        for field, held in value.ListFields()})

    try:
        return plain(profiles_service_pb2.ExportProfilesServiceRequest.FromString(body))
    except message.DecodeError as failure:
        raise Refusal(400, str(failure)) from failure


class Dictionary:
    """Looks entries up, and notes which were never used."""

    def __init__(self, message):
        self.message = message
        self.used = set()
        unset_link = {"trace_id": [bytes(16)], "span_id": [bytes(8)]}
        for table in ("mapping", "location", "function", "link", "string", "attribute", "stack"):
            entries = message[table + "_table"]
            unset = {"string": b"", "link": unset_link}.get(table, {})
            require(entries and entries[0] == unset, f"the first {table} is not the zero value")
            require(len({repr(entry) for entry in entries}) == len(entries), f"a {table} twice")

    def get(self, table, index):
        require(index >= 0, "a negative index")
        self.used.add((table + "_table", index))
        return self.message[table + "_table"][index]

    def text(self, message, field):
        return self.get("string", message.one(field + "_strindex")).decode()

    def attributes(self, owner):
        entries = [self.get("attribute", index) for index in owner["attribute_indices"]]
        return as_labels((self.text(entry, "key"), entry.child("value")) for entry in entries)

    def link(self, sample):
        link = self.get("link", sample.one("link_index"))
        return [(name, link.one(name).hex()) for name in LINKS if any(link.one(name))]

    def frames(self, index):
        location = self.get("location", index)
        mapping = self.get("mapping", location.one("mapping_index"))
        self.text(mapping, "filename")
        self.attributes(mapping)
        require(dict(self.attributes(location)).get("profile_frame_type"), "no frame type")
        require(location["lines"], "a location has no line")
        address = max(location.one("address"), mapping.one("memory_limit"))
        for line in location["lines"]:
            function = self.get("function", line.one("function_index"))
            self.text(function, "system_name")
            yield Frame(self.text(function, "name"), self.text(function, "filename"),
                        line.one("line"), address)

    def require_all_used(self):
        for table, entries in self.message.items():
            require(all((table, at) in self.used for at in range(1, len(entries))), f"{table}")


def as_labels(pairs):
    """Pyroscope 2 takes any name, so these are only made to look like the other protocol's."""
    pairs = list(pairs)
    require(len({key for key, _ in pairs}) == len(pairs), "an attribute key is there twice")
    require(all(key and value for key, value in pairs), "an attribute is empty")
    return [(key.replace(".", "_") if re.fullmatch(r"[a-z][a-z_]*(\.[a-z_]+)*", key)
             else "x" + key.encode().hex(),
             value.text("string_value") or str(value.one("int_value"))) for key, value in pairs]


def receive(ingester, headers, body):
    require(headers["Content-Type"] == "application/x-protobuf", "wrong content type", 415)
    require(headers["Content-Encoding"] in (None, "gzip"), "unknown encoding", 415)
    body = gzip.decompress(body) if headers["Content-Encoding"] else body
    require(len(body) <= 64 * MIB, "the request is too large", 413)
    request = decode(body)
    words = Dictionary(request.child("dictionary"))
    (resource,) = request["resource_profiles"]
    (scope,) = resource["scope_profiles"]
    (profile,) = scope["profiles"]

    def type_of(name):
        message = profile.child(name)
        return words.text(message, "type") + "/" + words.text(message, "unit")

    period = type_of("period_type")
    require(period in PERIODS.get(type_of("sample_type"), []), "an unexpected name")
    require(profile.one("period") > 0, "without a period it has no name")
    name = "process_cpu" if period == "cpu/nanoseconds" else period.split("/")[0]
    identity = profile.one("profile_id", b"")
    require(len(identity) == 16 and any(identity), "wrong profile id")
    samples = []
    locations = {}
    for sample in profile["samples"]:
        require(len(sample["values"]) == 1 and not sample["timestamps_unix_nano"], "values", 500)
        indices = words.get("stack", sample.one("stack_index"))["location_indices"]
        locations.update({at: list(words.frames(at)) for at in indices if at not in locations})
        count = sample.one("values")
        samples.append(Sample([frame for at in indices for frame in locations[at]], count,
                              count * max(profile.one("period"), 1),
                              words.attributes(sample) + words.link(sample)))
    words.require_all_used()

    attributes = resource.child("resource")["attributes"]
    require(not {entry.text("key") for entry in attributes} & {"service_name", *ADDED},
            "a label is there twice")
    labels = as_labels((entry.text("key"), entry.child("value")) for entry in attributes)
    # The conversion repeats the mappings for each sample.
    size = len(body) + 40 * len(samples) * len(request.child("dictionary")["mapping_table"])
    labels.append(("__name__", name))
    return ingester.take(labels, profile.one("time_unix_nano"), samples, size, len(ADDED) + 1)
