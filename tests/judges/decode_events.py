"""Prints a topic as JSON lines, decoded by Confluent's client through the Schema Registry.

Values that JSON lacks are written as the rig writes them, so that the two can be compared.
"""

import argparse
import datetime
import json
import sys
import uuid
from collections.abc import Iterator
from decimal import Decimal

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

TIMEOUT_SECONDS = 60


def as_text(value: object) -> str:
    match value:
        case Decimal():
            return format(value, "f")
        case datetime.datetime() | datetime.time():
            return value.isoformat(timespec="microseconds")
        case datetime.date() | uuid.UUID():
            return str(value)
        case bytes():
            return "0x" + value.hex()
    raise TypeError(f"no event should hold {value!r}")


def read_to_end(consumer: Consumer, topic: str) -> Iterator[Message]:
    partitions = consumer.list_topics(topic, TIMEOUT_SECONDS).topics[topic].partitions
    for partition in sorted(partitions):
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        while True:
            message = consumer.poll(TIMEOUT_SECONDS)
            if message is None:
                sys.exit(f"{topic} [{partition}] did not end")
            error = message.error()
            if error is None:
                yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                break
            else:
                sys.exit(str(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brokers")
    parser.add_argument("registry")
    parser.add_argument("topics", nargs="+")
    arguments = parser.parse_args()

    decode = AvroDeserializer(SchemaRegistryClient({"url": arguments.registry}))
    consumer = Consumer(
        {
            "bootstrap.servers": arguments.brokers,
            "group.id": "judge",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 5,
            "isolation.level": "read_committed",
        }
    )
    for topic in arguments.topics:
        for message in read_to_end(consumer, topic):
            key = decode(message.key(), SerializationContext(topic, MessageField.KEY))
            value = decode(message.value(), SerializationContext(topic, MessageField.VALUE))
            print(json.dumps({"topic": topic, "key": key, "value": value}, default=as_text))
    consumer.close()


if __name__ == "__main__":
    main()
