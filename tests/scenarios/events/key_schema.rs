//! A key's bytes include its schema's id, so another id would be another key.

use rowtide_rig::Rig;

use crate::support::{T, begin, insert};

#[test]
fn a_newer_key_schema_that_differs_only_in_metadata_moves_no_key() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=1);
    rig.run_once(&config);

    let subject = format!("{}-key", rig.topic(T));
    let mut schema = rig.registry.latest(&subject);
    schema["doc"] = "Added in the registry".into();
    rig.registry.register(&subject, &schema);
    assert_eq!(rig.registry.versions(&subject).len(), 2);
    rig.sql.exec("DELETE FROM dbo.t");
    rig.run_once(&config);

    let messages = rig.messages(T);
    let first = &messages[0].record;
    for (message, op) in messages.iter().zip(["c", "d", "tombstone"]) {
        let record = &message.record;
        assert_eq!(
            (message.op(), &record.key, record.partition),
            (op, &first.key, first.partition)
        );
    }
    assert_eq!(messages.len(), 3);
}
