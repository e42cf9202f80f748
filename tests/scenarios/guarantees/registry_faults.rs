//! A registry that accepts connections and never answers.

use rowtide_rig::Rig;

use crate::support::{create, insert};

#[test]
fn tables_whose_schemas_are_known_go_on_and_a_warning_names_the_registry() {
    let rig = Rig::start();
    // One at a time, these tables would wait for the registry for longer than any wait here.
    let tables = Vec::from_iter((0..12).map(|i| format!("dbo.t{i}")));
    let tables = Vec::from_iter(tables.iter().map(String::as_str));
    let mut connector = rig.run(&create(&rig, &tables).set("source.connections", 2));
    for table in &tables {
        connector.wait_started(table);
    }
    rig.registry.relay().silence();

    for table in &tables {
        // A change to a table's definition has it prepared again at once, and not after a minute.
        rig.sql.exec(format!("CREATE INDEX by_v ON {table} (v)"));
        insert(&rig, table, 1..=1);
    }

    connector.wait_until("every table's event", || {
        let has_event = |table: &&str| rig.checkpoint(table).0["records"] == 1;
        tables.iter().all(has_event)
    });
    connector.wait_for_log(&["WARN", "Schema Registry", "goes on"]);
}
