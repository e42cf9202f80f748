//! Tables that another tool has made and filled.

use serde_json::json;

use super::site::{Site, entry, keys};
use crate::support::{COLUMNS, T, TRACKING, assert_mentions, command, loaded};

on_both!(
    only_mapped_columns_are_written_and_one_that_is_added_is_filled;
    check_shows_what_would_be_created_added_or_refused,
    a_padded_key_finds_its_member_without_the_padding,
    a_key_in_other_letter_case_never_gets_a_second_member,
    a_respelled_key_keeps_its_member,
    an_identity_key_gets_the_sources_values,
    a_unique_value_passes_from_one_row_to_another,
    an_inactive_row_has_the_values_that_its_delete_carries,
    what_a_merge_cannot_handle_is_refused_by_name,
);

fn only_mapped_columns_are_written_and_one_that_is_added_is_filled(site: &Site) {
    let connector = site.source_with(&format!("{COLUMNS}, [Other Name] int NULL"));
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'a', 10), (2, 'b', 20)",
    );
    site.exec("CREATE TABLE d (emp_id int PRIMARY KEY, v varchar(9) DEFAULT 'mine', name varchar(9), n int)");
    let loader = |columns: &str| {
        let own = "active_column = ''\nupdated_at_column = ''";
        site.loader([keys(
            entry(T, "d", "dimension"),
            &format!("{own}\ncolumns = {{ {columns} }}"),
        )])
    };
    let rows = || site.grid("SELECT * FROM d ORDER BY emp_id");

    site.load(&loader("ID = 'EMP_ID', v = 'name'"));
    site.publish(
        &connector,
        "DELETE FROM dbo.t WHERE id = 1; UPDATE dbo.t SET v = 'c'",
    );
    site.load(&loader("ID = 'EMP_ID', v = 'name'"));
    assert_eq!(
        rows(),
        json!([[1, "mine", "a", null], [2, "mine", "c", null]])
    );

    let wider = loader("id = 'emp_id', v = 'name', '[Other Name]' = '[n]'");
    site.load(&wider);
    assert_eq!(
        rows(),
        json!([[1, "mine", "a", null], [2, "mine", "c", 20]])
    );
    command(&site.rig, &wider, "verify --warehouse");
}

fn check_shows_what_would_be_created_added_or_refused(site: &Site) {
    loaded(&site.rig, "net", 1..=1);
    let cases = [
        ("", "", "ok       dw.t0: will create the table, with id int"),
        ("id int", "", "ok       dw.t1: will add column v "),
        (
            "id int",
            "columns = { id = 'id', v = 'name' }",
            "error    dw.t2: it lacks column name",
        ),
        (
            "id int",
            "columns = { id = 'id' }",
            "error    dw.t3: it lacks column active",
        ),
        (
            "id int, n int",
            "columns = { id = 'id', w = 'n' }",
            "error    dw.t4: `columns` names w",
        ),
        (
            "id int, v varchar(9)",
            "columns = { v = 'v' }",
            "error    dw.t5: `columns` lacks key column id",
        ),
        (
            "",
            "columns = { id = 'id' }",
            "error    dw.t6: it does not exist",
        ),
        (
            "id int, active char(1)",
            "",
            "error    dw.t7: column active is char",
        ),
        (
            "id int, active char(1)",
            "active_values = ['Yes', 'No']",
            "error    dw.t8: column active is char",
        ),
        (
            "id int",
            "keep_where = 'nothing < 0'",
            "error    dw.t9: keep_where: ",
        ),
        (
            "id int, batch int NOT NULL",
            "",
            "error    dw.t10: column batch is NOT NULL",
        ),
    ];
    site.exec("CREATE SCHEMA dw");
    let entries = cases.iter().zip(0..).map(|((columns, settings, _), i)| {
        if !columns.is_empty() {
            site.exec(&format!("CREATE TABLE dw.t{i} ({columns})"));
        }
        keys(entry(T, &format!("dw.t{i}"), "dimension"), settings)
    });

    let checked = site
        .rig
        .exec(&site.loader(entries), &["check"])
        .expect_code(1)
        .stdout;

    assert_mentions(checked, &cases.map(|(_, _, line)| line));
    assert!(!site.accepts("SELECT * FROM dw.t0") && !site.accepts("SELECT v FROM dw.t1"));
}

fn a_padded_key_finds_its_member_without_the_padding(site: &Site) {
    let connector = site.source_with("k char(5) PRIMARY KEY, n int");
    site.publish(&connector, "INSERT INTO dbo.t VALUES ('abc', 1), ('de', 1)");
    site.exec("CREATE TABLE d (k varchar(5), n int)");
    site.exec("INSERT INTO d VALUES ('abc', 0), ('gone', 0)");
    let loader = site.loader([entry(T, "d", "dimension")]);

    site.load(&loader);
    site.publish(
        &connector,
        "UPDATE dbo.t SET n = 2 WHERE k = 'abc'; DELETE FROM dbo.t WHERE k = 'de'",
    );
    site.load(&loader);

    assert_eq!(
        site.grid("SELECT k, n, active FROM d ORDER BY k"),
        json!([["abc", 2, true], ["de", 1, false], ["gone", 0, false]])
    );
    command(&site.rig, &loader, "verify --warehouse");
}

fn a_key_in_other_letter_case_never_gets_a_second_member(site: &Site) {
    site.rig.sql.create_captured(
        T,
        "k varchar(5) COLLATE SQL_Latin1_General_CP1_CI_AS PRIMARY KEY, n int",
    );
    let connector = site.rig.config().stream(T);
    site.rig.run_once(&connector);
    site.exec("CREATE TABLE d (k varchar(5), n int)");
    site.exec("INSERT INTO d VALUES ('ABC', 0)");
    let loader = site.loader([entry(T, "d", "dimension")]);
    site.load(&loader);
    site.publish(&connector, "INSERT INTO dbo.t VALUES ('abc', 1)");

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&["(k = \"ABC\")", "spells (k = \"abc\")"]);
    site.exec("UPDATE d SET k = 'abc'");
    site.load(&loader);
    assert_eq!(site.grid("SELECT k, n FROM d"), json!([["abc", 1]]));
}

fn a_respelled_key_keeps_its_member(site: &Site) {
    let connector =
        site.source_with("k varchar(5) COLLATE SQL_Latin1_General_CP1_CI_AS PRIMARY KEY");
    site.exec(site.either(
        "CREATE EXTENSION citext; CREATE TABLE d (sk serial, k citext UNIQUE)",
        "CREATE TABLE d (sk int IDENTITY, k nvarchar(5) COLLATE Latin1_General_CI_AS UNIQUE)",
    ));
    // With one event in a batch, a key's insert comes before the other's delete in some partition.
    let loader = site
        .loader([entry(T, "d", "dimension")])
        .set("warehouse.batch_bytes", 1);
    site.publish(&connector, "INSERT INTO dbo.t VALUES ('abc')");
    site.load(&loader);

    for spellings in [&["ABC"][..], &["abc"], &["aBc", "AbC", "Abc", "abC"]] {
        for spelling in spellings {
            site.rig
                .sql
                .exec(format!("UPDATE dbo.t SET k = '{spelling}'"));
        }
        site.rig.run_once(&connector);
        site.load(&loader);

        assert_eq!(
            site.grid("SELECT sk, k, active FROM d"),
            json!([[1, spellings.last(), true]])
        );
    }
}

fn an_identity_key_gets_the_sources_values(site: &Site) {
    let connector = loaded(&site.rig, TRACKING, 5..=6);
    let identity = site.either("GENERATED ALWAYS AS IDENTITY", "IDENTITY");
    site.exec("CREATE SCHEMA dw");
    site.exec(&format!(
        "CREATE TABLE dw.mirror (id int {identity} PRIMARY KEY, v varchar(50))"
    ));
    site.exec(&format!(
        "CREATE TABLE dw.staging (id int {identity}, v varchar(50))"
    ));
    let loader = site.loader_of_t(&["mirror", "staging"]);

    site.load(&loader);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'new'; INSERT INTO dbo.t VALUES (9, 'v9')",
    );
    site.load(&loader);

    site.assert_mirrored();
    assert_eq!(site.count("dw.staging WHERE id >= 5"), 5);
}

fn a_unique_value_passes_from_one_row_to_another(site: &Site) {
    let connector = loaded(&site.rig, "all", 1..=8);
    site.exec("CREATE SCHEMA dw");
    site.exec("CREATE TABLE dw.mirror (id int PRIMARY KEY, v varchar(50) UNIQUE)");
    let loader = site.loader_of_t(&["mirror"]);
    site.load(&loader);

    site.publish(
        &connector,
        "DELETE FROM dbo.t WHERE id > 4; UPDATE dbo.t SET v = CONCAT('v', id + 4); \
         INSERT INTO dbo.t SELECT id + 10, CONCAT('v', id) FROM dbo.t",
    );
    assert!(site.load(&loader).log_lines(&["WARN"]).is_empty());
    site.assert_mirrored();

    site.publish(
        &connector,
        "DELETE FROM dbo.t WHERE id > 10; INSERT INTO dbo.t SELECT id + 20, CONCAT('v', id) FROM dbo.t",
    );
    site.load(&loader.set("warehouse.batch_bytes", 1));
    site.assert_mirrored();
}

fn an_inactive_row_has_the_values_that_its_delete_carries(site: &Site) {
    let connector = site
        .source_with(&format!("{COLUMNS}, n int NULL, doc text NULL"))
        .with("mode", "net");
    let loader = site.loader_of_t(&["dimension"]);
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'a@example.com', 1, 'kept')",
    );
    site.load(&loader);

    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'erased', n = NULL; DELETE FROM dbo.t",
    );
    site.load(&loader);

    // CDC does not record a deleted row's `text`.
    let rows = site.grid("SELECT v, n, doc, active FROM dw.dimension");
    assert_eq!(rows, json!([["erased", null, "kept", false]]));
}

fn what_a_merge_cannot_handle_is_refused_by_name(site: &Site) {
    loaded(&site.rig, "all", 1..=2);
    site.exec("CREATE SCHEMA dw");
    for table in ["parent", "replaced", "hidden"] {
        site.exec(&format!("CREATE TABLE dw.{table} ({COLUMNS})"));
    }
    site.exec("CREATE TABLE dw.child (id int)");
    site.exec("ALTER TABLE dw.child ADD CONSTRAINT of_parent FOREIGN KEY (id) REFERENCES dw.parent (id) ON DELETE CASCADE");
    site.exec("CREATE VIEW dw.seen AS SELECT id, v FROM dw.parent");
    let role = format!("plain{}", site.rig.name);
    let postgres = format!(
        "CREATE RULE instead AS ON INSERT TO dw.replaced DO INSTEAD NOTHING; \
         ALTER TABLE dw.hidden ENABLE ROW LEVEL SECURITY; CREATE POLICY only_one ON dw.hidden USING (id = 1); \
         CREATE ROLE {role} LOGIN PASSWORD '{}'; GRANT ALL ON SCHEMA dw TO {role}; \
         GRANT ALL ON ALL TABLES IN SCHEMA dw TO {role}",
        rowtide_rig::postgres::PASSWORD
    );
    let sqlserver = vec![
        "CREATE TRIGGER dw.instead ON dw.replaced INSTEAD OF INSERT AS SELECT 1",
        "CREATE FUNCTION dw.is_one(@id int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS one WHERE @id = 1",
        "CREATE SECURITY POLICY dw.only_one ADD FILTER PREDICATE dw.is_one(id) ON dw.hidden",
    ];
    site.either(vec![&*postgres], sqlserver)
        .into_iter()
        .for_each(|statement| site.exec(statement));
    let causes = [
        ("parent", "foreign key of_parent"),
        ("replaced", " instead"),
        ("hidden", "only_one"),
        ("seen", "a view"),
    ];
    let mut loader =
        site.loader(causes.map(|(table, _)| entry(T, &format!("dw.{table}"), "mirror")));
    if site.either(true, false) {
        loader = loader.set(
            "warehouse.url",
            site.database()
                .url()
                .replace("loader@", &format!("{role}@")),
        );
    }

    let checked = site.rig.exec(&loader, &["check"]).expect_code(1).stdout;
    let run = site.try_load(&loader).expect_code(1);

    for (table, cause) in causes {
        let line = checked
            .lines()
            .find(|line| line.starts_with(&format!("error    dw.{table}: ")));
        assert_mentions(line.unwrap_or(&checked), &[cause]);
        run.expect_log(&[&format!("dw.{table}"), "stopped", cause]);
    }
    assert_eq!(site.count("dw.parent"), 0);
}
