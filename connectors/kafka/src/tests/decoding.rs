//! The loader's decoder, on what the writer writes and on damaged copies of it.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rowtide_core::{
    Column, ColumnType, Event, Op, Point, Position, SqlType, TableName, TableSchema, Value,
};

use crate::encoding::avro::{ChangeDecoder, Writer};
use crate::format::TableFormat;
use crate::options::{Format, Times};
use crate::sink::records::{OutputTopic, RecordBuilder};

const HEADER_BYTES: usize = 5;

fn cells() -> Vec<(&'static str, ColumnType, Value)> {
    use {ColumnType as T, Value as V};
    let point = || V::Spatial {
        wkb: [1, 2].into(),
        srid: -1,
    };
    let zoned = V::TimestampOffset {
        utc_ticks: -1,
        offset_minutes: -30,
    };
    vec![
        ("geometry", T::Spatial, point()),
        ("datetime2(7)", T::Timestamp { scale: 7 }, V::Timestamp(-1)),
        ("geography", T::Spatial, point()),
        ("bigint", T::Long, V::Long(i64::MIN)),
        (
            "decimal(38,2)",
            T::Decimal {
                precision: 38,
                scale: 2,
            },
            V::Decimal(-129),
        ),
        ("datetimeoffset(7)", T::TimestampOffset { scale: 7 }, zoned),
        ("date", T::Date, V::Date(-719_162)),
        ("nvarchar(9)", T::Text, V::Text("日\0".into())),
        ("real", T::Float, V::Null),
    ]
}

fn writer(format: Format) -> Writer {
    let column = |(declared, kind, _): (&str, _, _)| Column {
        id: 1,
        name: format!("a {declared}"),
        kind,
        sql: SqlType {
            base: String::new(),
            declared: declared.into(),
            collation: None,
            max_bytes: None,
        },
        nullable: true,
        default: None,
        mask_ordinal: None,
        retyping: false,
    };
    let table = TableSchema {
        name: TableName::new("dbo", "t"),
        columns: cells().into_iter().map(column).collect(),
        key: vec![3, 1],
        identity: vec![3, 1],
    };
    Writer::new(TableFormat::own(
        Arc::new(table),
        "HR",
        format,
        Times::default(),
    ))
    .unwrap()
}

fn row() -> Vec<Value> {
    cells().into_iter().map(|(_, _, value)| value).collect()
}

/// A decoder, and the key and value of an update to [`row`].
fn update() -> (ChangeDecoder, Vec<u8>, Vec<u8>) {
    let writer = writer(Format::Envelope);
    let decoder = ChangeDecoder::new(writer.key_schema.as_deref(), &writer.value_schema).unwrap();
    let mut before = row();
    before[7] = Value::Unavailable;
    let event = Event {
        op: Op::Update,
        before: Some(before),
        after: Some(row()),
        changed: Some(vec![0, 7]),
        commit: Some(Point::Version(9)),
        commit_ms: Some(1),
        change_lsn: None,
        serial: None,
        reprocessing: false,
        position: Position::after(1, Point::Version(9)),
    };
    let topic = OutputTopic {
        key_id: Some(1),
        value_id: 2,
        partitions: 1,
        message_bytes_max: 1 << 20,
        omits_large_values: false,
    };
    let builder = RecordBuilder {
        writer,
        names: ["t".to_owned()].into(),
        topics: vec![topic],
    };
    let records = builder.build(&[event], 0).unwrap();
    let datum = |range: &Option<std::ops::Range<usize>>| {
        records.bytes[range.clone().unwrap()][HEADER_BYTES..].to_vec()
    };
    (
        decoder,
        datum(&records.index[0].key),
        datum(&records.index[0].value),
    )
}

#[test]
fn an_update_gives_its_new_row_and_a_tombstone_its_key() {
    let (decoder, key, value) = update();
    let kinds: Vec<_> = decoder
        .schema
        .fields
        .iter()
        .map(|field| field.kind)
        .collect();
    assert_eq!(kinds, cells().iter().map(|cell| cell.1).collect::<Vec<_>>());
    assert_eq!(decoder.schema.fields[4].name, "a decimal(38,2)");

    let change = decoder.event(&key, &value).unwrap();
    assert_eq!((change.op, change.values), (Op::Update, row()));
    let mut only_key = vec![Value::Null; row().len()];
    (only_key[1], only_key[3]) = (Value::Timestamp(-1), Value::Long(i64::MIN));
    assert_eq!(decoder.tombstone(&key).unwrap().values, only_key);
}

#[test]
fn a_cut_or_padded_record_is_refused_and_a_damaged_one_never_panics() {
    let (decoder, key, value) = update();
    for length in 0..value.len() {
        assert_eq!(decoder.event(&key, &value[..length]), None, "{length}");
    }
    assert_eq!(decoder.event(&key, &[&value[..], &[0]].concat()), None);

    let mut rng = StdRng::seed_from_u64(6);
    for _ in 0..5000 {
        let mut damaged = value.clone();
        damaged[rng.random_range(0..value.len())] = rng.random();
        let values = decoder.event(&key, &damaged).map(|change| change.values);
        for (value, field) in values.iter().flatten().zip(&decoder.schema.fields) {
            value.text(field.kind);
        }
    }
}

#[test]
fn the_flat_format_is_refused() {
    let writer = writer(Format::Flat);
    let error = ChangeDecoder::new(writer.key_schema.as_deref(), &writer.value_schema).err();
    assert!(error.unwrap().message.contains("envelope"));
}
