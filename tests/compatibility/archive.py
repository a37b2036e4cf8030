"""A saver's and a store's contents as JSON lines.

Values are the serialiser's own MessagePack, spelled as JSON, so an old one is read back exactly
as a database would hand it over.
"""

import json
from itertools import groupby

import ormsgpack
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

EXTENSION = "$ext"


class Saver(InMemorySaver):
    """Numbers its versions 1, 2, 3, which is 50 characters shorter."""

    get_next_version = BaseCheckpointSaver.get_next_version


def dumps(saver, store):
    records = [
        {
            **saved.config["configurable"],
            "parent": saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"],
            "metadata": saved.metadata,
            "checkpoint": _spell(saver, saved.checkpoint),
            "writes": [[*write, _spell(saver, value)] for *write, value in saved.pending_writes],
        }
        for saved in _needed_to_resume(saver)
    ]
    for item in store.search((), limit=10_000):
        records.append({"namespace": item.namespace, "key": item.key, "value": item.value})
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def loads(text):
    saver, store = Saver(), InMemoryStore()
    for record in map(json.loads, text.splitlines()):
        if "namespace" in record:
            store.put(tuple(record["namespace"]), record["key"], record["value"])
            continue
        place = {key: record[key] for key in ("thread_id", "checkpoint_ns")}
        parent = {"configurable": {**place, "checkpoint_id": record["parent"]}}
        checkpoint = _read(saver, record["checkpoint"])
        config = saver.put(parent, checkpoint, record["metadata"], checkpoint["channel_versions"])
        for task, writes in groupby(sorted(record["writes"], key=_task), _task):
            saver.put_writes(config, [(key, _read(saver, value)) for _, key, value in writes], task)
    return saver, store


def _task(write):
    return write[0]


def _needed_to_resume(saver):
    """Each namespace's last checkpoint, after the earlier ones that a `DeltaChannel` replays."""

    def place(saved):
        return [saved.config["configurable"][key] for key in ("thread_id", "checkpoint_ns")]

    for _, group in groupby(sorted(saver.list(None), key=place), place):
        last, *earlier = group
        if last.metadata.get("counters_since_delta_snapshot"):
            yield from reversed(earlier)
        yield last


def _spell(saver, value):
    def unpack(data):
        return ormsgpack.unpackb(
            data, ext_hook=lambda code, inner: {EXTENSION: [code, unpack(inner)]}
        )

    encoding, data = saver.serde.dumps_typed(value)
    return None if encoding == "null" else unpack(data)


def _read(saver, spelled):
    def with_extensions(value):
        if isinstance(value, list):
            return [with_extensions(part) for part in value]
        if not isinstance(value, dict):
            return value
        if EXTENSION in value:
            code, inner = value[EXTENSION]
            return ormsgpack.Ext(code, ormsgpack.packb(with_extensions(inner)))
        return {key: with_extensions(part) for key, part in value.items()}

    return saver.serde.loads_typed(("msgpack", ormsgpack.packb(with_extensions(spelled))))
