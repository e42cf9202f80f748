use std::collections::VecDeque;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use rowtide_core::topic::{DigestBatch, KeyFilter};
use rowtide_core::{Op, Point, Position, Value};

use super::*;

/// A key, and the values of its columns `a` and `b`. `None` stands for a delete.
type Row = (u8, Option<[u8; 2]>);

/// A topic in memory. Each read finds the next list of records.
struct FakeAudit(VecDeque<Vec<Row>>);

fn bytes(values: &[Value]) -> Vec<u8> {
    let byte = |value: &Value| match value {
        Value::Int(n) => u8::try_from(*n).unwrap(),
        _ => unreachable!("the rows hold only integers"),
    };
    values.iter().map(byte).collect()
}

#[async_trait]
impl Audit for FakeAudit {
    fn key(&self, row: &[Value]) -> Result<Vec<u8>> {
        Ok(bytes(&row[..1]))
    }

    fn digest(&self, row: &[Value]) -> Vec<u8> {
        bytes(&row[1..])
    }

    fn differing_columns(&self, a: &[u8], b: &[u8]) -> Vec<String> {
        let differing = (0..2).filter(|&i| a[i] != b[i]);
        differing.map(|i| ["a", "b"][i].into()).collect()
    }

    fn key_as_json(&self, key: &[u8]) -> serde_json::Value {
        key.into()
    }

    fn read_to_end(&mut self) -> BoxStream<'_, Result<DigestBatch>> {
        let record = |(key, row): Row| (vec![key], row.map(Vec::from).unwrap_or_default());
        let batch = self.0.pop_front().map(|rows| DigestBatch {
            records: rows.into_iter().map(record).collect(),
            offsets_read: 0,
            offsets_total: 0,
        });
        Box::pin(stream::iter(batch.map(Ok)))
    }

    async fn check_repair(self: Box<Self>, _: KeyFilter) -> Result<()> {
        unreachable!("these tests repair nothing")
    }
}

fn events(rows: &[Row]) -> Vec<Event> {
    let event = |&(key, row): &Row| {
        let [a, b] = row.unwrap_or_default();
        let values = Vec::from([key, a, b].map(|n| Value::Int(n.into())));
        Event {
            op: row.map_or(Op::Delete, |_| Op::Insert),
            before: row.is_none().then(|| values.clone()),
            after: row.map(|_| values),
            changed: None,
            commit: None,
            commit_ms: None,
            change_lsn: None,
            serial: None,
            reprocessing: false,
            position: Position {
                epoch: 0,
                point: Point::Version(0),
                ordinal: 0,
            },
        }
    };
    rows.iter().map(event).collect()
}

/// Reads the table and the first of the topic's reads, and narrows the comparison.
async fn narrowed(table: &[Row], topic_reads: &[&[Row]]) -> (Differences, KeyCounts) {
    let audit = FakeAudit(topic_reads.iter().map(|rows| rows.to_vec()).collect());
    let mut differences = Differences::new(Box::new(audit));
    differences.expect(&events(table)).unwrap();
    differences.read_topic(|_, _| {}).await.unwrap();
    let counts = differences.narrow().unwrap();
    (differences, counts)
}

fn mismatches(differences: Differences) -> Vec<(u8, Mismatch)> {
    let mut found = Vec::new();
    let finished = differences.finish(|mismatch, key, _| {
        found.push((key[0], mismatch));
        Ok(())
    });
    assert!(finished.is_ok());
    found
}

const OLD: Option<[u8; 2]> = Some([0, 0]);
const NEW: Option<[u8; 2]> = Some([0, 1]);

#[tokio::test]
async fn each_kind_of_mismatch_is_found() {
    let table = [(1, OLD), (2, OLD), (4, NEW)];
    let (differences, counts) = narrowed(&table, &[&[(1, OLD), (3, OLD), (4, OLD)]]).await;

    assert_eq!(counts.differing, 3);
    let different = Mismatch::Different(vec!["b".into()]);
    assert_eq!(
        mismatches(differences),
        [(2, Mismatch::Missing), (3, Mismatch::Extra), (4, different)]
    );
}

#[tokio::test]
async fn only_the_last_row_of_a_key_counts() {
    let topic = [(1, OLD), (2, OLD), (1, NEW), (2, None)];
    let (differences, counts) = narrowed(&[(1, OLD), (1, NEW)], &[&topic]).await;

    assert_eq!((counts.differing, counts.in_table), (0, 1));
    assert_eq!(mismatches(differences), []);
}

#[tokio::test]
async fn after_narrowing_a_difference_can_go_away_but_none_can_appear() {
    let table = [(1, NEW), (2, OLD), (3, OLD)];
    let topic: [&[Row]; 2] = [&[(1, OLD), (3, OLD)], &[(1, NEW), (3, NEW)]];
    let (mut differences, counts) = narrowed(&table, &topic).await;

    differences.read_topic(|_, _| {}).await.unwrap();
    differences.expect(&events(&[(2, None), (4, NEW)])).unwrap();

    assert_eq!(counts.differing, 2);
    assert_eq!(mismatches(differences), []);
}

#[tokio::test]
async fn a_key_is_reported_as_changing_only_if_it_differs() {
    let table = [(1, NEW), (2, OLD)];
    let (mut differences, _) = narrowed(&table, &[&[(1, OLD), (2, OLD)]]).await;

    differences.mark_changing(&events(&table)).unwrap();

    assert_eq!(mismatches(differences), [(1, Mismatch::Changing)]);
}
