//! CDC's query functions, and CHANGETABLE.
//!
//! Each is one pass over changes in their clustered order, with index look-ups for the other
//! changes of a key. SQLite merges it into the query around it, which can then seek and stream.

use sqlparser::ast::Expr;

use super::relation::Content;
use super::{Compiler, Relation, Typed};
use crate::catalog::{Column, Instance, Table};
use crate::error::Result;
use crate::storage::layout::{self, joined, literal};
use crate::storage::spellings;
use crate::syntax::ast::Name;
use crate::types::{Lsn, Payload, Size, TextType, Type, Value};

/// `other` has the key of `this`.
fn same_key<'a>(key: impl IntoIterator<Item = &'a Column>) -> String {
    let equal = |column: &Column| {
        format!(
            "other.{0}{1} IS this.{0}",
            column.stored(),
            column.ty.sqlite_collation()
        )
    };
    key.into_iter().map(equal).collect::<Vec<_>>().join(" AND ")
}

fn output(column: &Column, sql: String) -> (String, Typed) {
    (column.name.clone(), Typed::column(sql, column.ty, true))
}

fn copied(column: &Column) -> (String, Typed) {
    output(column, format!("this.{}", column.stored()))
}

impl Compiler<'_> {
    pub(super) fn captured_changes(
        &mut self,
        instance: i32,
        net: bool,
        arguments: Vec<Typed>,
    ) -> Result<Relation> {
        let context = self.context.clone();
        let (table, instance) = (
            &context.catalog().tables[&instance],
            &context.catalog().instances[&instance],
        );
        self.note_use_of(table)?;
        let refused = || {
            error!(
                313,
                "An insufficient number of arguments were supplied for the procedure or function cdc.fn_cdc_get_{}_changes_ ... .",
                if net { "net" } else { "all" }
            )
        };
        let [from, to, option] = <[Typed; 3]>::try_from(arguments).map_err(|_| refused())?;
        let bounds = [
            self.evaluate(from, Type::LSN)?,
            self.evaluate(to, Type::LSN)?,
        ];
        let option = self.evaluate(option, Type::nvarchar(30, context.collation()))?;
        let option = if option.is_null() {
            String::new()
        } else {
            option.str().trim().to_lowercase()
        };
        let [lsn, _, sequence, operation, mask] = &table.columns[..Instance::FIRST_CAPTURED] else {
            unreachable!("five columns lead")
        };
        let leading = [lsn, sequence, operation, mask]
            .into_iter()
            .filter(|column| !net || column.id != sequence.id);
        let columns = leading.chain(context.catalog().captured_columns(instance));
        if !instance.is_readable_with(&context.rights, context.catalog()) {
            return Ok(Relation::select(
                columns
                    .map(|column| output(column, "NULL".into()))
                    .collect(),
                "",
            ));
        }
        let [Value::Blob(from), Value::Blob(to)] = bounds else {
            return Err(refused());
        };
        let (from, to) = (Lsn::from_bytes(&from), Lsn::from_bytes(&to));
        if from < instance.low_watermark || from > to || to > context.captured() {
            return Err(refused());
        }
        let (from, to) = (literal(from), literal(to));
        let mut outputs: Vec<_> = columns.map(copied).collect();
        let mut rows = format!(
            "FROM {} AS this WHERE likelihood(this.c1 >= {from}, 0.99) AND this.c1 <= {to}",
            table.stored()
        );
        let content = Content::Changes {
            object: context.path(context.schema_name(table), &table.name),
            rows: format!("{} WHERE c1 BETWEEN {from} AND {to}", table.stored()),
        };
        match (net, option.as_str()) {
            (false, "all update old") => {}
            (false, "all") => rows += " AND this.c4 <> 3",
            (true, "all" | "all with mask" | "all with merge") => {
                let net = NetChanges::new(
                    table,
                    instance,
                    &from,
                    &to,
                    context.server.options.old_net_bodies,
                );
                rows += &net.filter;
                let (net_operation, net_mask) = net.operation_and_mask(&option);
                outputs[1] = output(operation, net_operation);
                outputs[2] = output(mask, net_mask);
            }
            _ => return Err(refused()),
        }
        self.note_masks(table, &mut outputs);
        Ok(Relation {
            content,
            ..Relation::select(outputs, &rows)
        })
    }

    pub(super) fn tracked_changes(&mut self, arguments: &[&Expr]) -> Result<Relation> {
        let (name, version) = match arguments {
            [kind, ..] if !kind.to_string().eq_ignore_ascii_case("CHANGES") => {
                unsupported!("CHANGETABLE({kind} ...)")
            }
            [_, Expr::Identifier(name), version] => (Name(vec![name.value.clone()]), version),
            [_, Expr::CompoundIdentifier(parts), version] => (
                Name(parts.iter().map(|part| part.value.clone()).collect()),
                version,
            ),
            _ => bail!(102, "Incorrect syntax near 'CHANGETABLE'."),
        };
        if !matches!(version, Expr::Value(_) | Expr::Identifier(_)) {
            bail!(102, "Incorrect syntax near '{version}'.");
        }
        self.note_read(name.schema().unwrap_or("dbo"), name.object());
        let table = self.context.table(&name)?;
        let Some(tracking) = table.tracking else {
            bail!(22105, "Change tracking is not enabled on table '{name}'.")
        };
        self.context.require("SELECT", &table)?;
        self.context.require("VIEW CHANGE TRACKING", &table)?;
        self.note_use_of(&table)?;
        let version = self.scalar(version)?;
        let version = self.evaluate(version, Type::BigInt)?;
        let after = if version.is_null() { -1 } else { version.int() };

        let (side, key) = (layout::side_table(&table), table.primary_key_columns());
        let (schema, counted_as) = (
            self.context.schema_name(&table).to_owned(),
            format!("{}:changes", table.name),
        );
        self.note_read(&schema, &counted_as);
        let content = Content::Changes {
            object: self.context.path(&schema, &counted_as),
            rows: format!(
                "(SELECT DISTINCT {} FROM {side} WHERE version > {after})",
                joined(key.iter().map(|column| column.stored()))
            ),
        };
        let of_key = format!(
            "FROM {side} AS other INDEXED BY {side}_key WHERE {}",
            same_key(key.iter().copied())
        );
        let changes = format!("{of_key} AND other.version > {after}");
        let oldest = |column: &str| {
            format!(
                "(SELECT other.{column} {changes} ORDER BY other.version, other.sequence LIMIT 1)"
            )
        };
        let first = oldest("operation");
        let letter = Type::Text(TextType {
            unicode: true,
            size: Size::Fixed(1),
            collation: self.context.collation(),
        });
        let mask = if tracking.tracks_columns {
            format!("(SELECT column_mask_union(other.mask) {changes})")
        } else {
            "NULL".into()
        };
        let leading = [
            ("VERSION", "this.version".into(), Type::BigInt),
            (
                "CREATION_VERSION",
                format!("(SELECT max(other.version) {changes} AND other.operation = 'I')"),
                Type::BigInt,
            ),
            (
                "OPERATION",
                format!(
                    "CASE WHEN this.operation = 'D' THEN 'D' WHEN {first} = 'I' THEN 'I' ELSE 'U' END"
                ),
                letter,
            ),
            ("COLUMNS", mask, Type::Binary(Size::Var(4100))),
            ("CONTEXT", "NULL".into(), Type::Binary(Size::Var(128))),
        ];
        let leading = leading
            .map(|(name, sql, ty)| (format!("SYS_CHANGE_{name}"), Typed::column(sql, ty, true)));
        // A server could show any spelling of a key. The oldest is the least like the row's.
        let is_respelled = spellings::vary(self.store, &table)?;
        let key = key
            .into_iter()
            .map(|column| match is_respelled {
                true => output(column, oldest(&column.stored())),
                false => copied(column),
            })
            .map(|(name, column)| (name, column.never_null()));
        let rows = format!(
            "FROM {side} AS this WHERE this.version > {after} \
             AND NOT EXISTS (SELECT 1 {of_key} AND (other.version, other.sequence) > (this.version, this.sequence))"
        );
        Ok(Relation {
            content,
            ..Relation::select(leading.into_iter().chain(key).collect(), &rows)
        })
    }
}

/// The parts of a net query. `this` is a key's last change in the range.
struct NetChanges {
    /// FROM and WHERE for all of the key's changes in the range.
    changes: String,
    first_operation: String,
    filter: String,
}

impl NetChanges {
    fn new(table: &Table, instance: &Instance, from: &str, to: &str, is_old_body: bool) -> Self {
        let key = same_key(
            instance
                .key
                .iter()
                .map(|at| &table.columns[Instance::FIRST_CAPTURED + at]),
        );
        let index = layout::index_name(table, &table.indexes[1]);
        let of_key = format!(
            "FROM {} AS other INDEXED BY {index} WHERE {key} AND other.c1 <= {to}",
            table.stored()
        );
        let order = |alias: &str| {
            joined(
                layout::clustering(table)
                    .iter()
                    .map(|column| format!("{alias}.{column}")),
            )
        };
        let changes = format!("{of_key} AND other.c1 >= {from}");
        let first_operation = format!(
            "(SELECT other.c4 {changes} ORDER BY {} LIMIT 1)",
            order("other")
        );
        let later = match is_old_body {
            true => "other.c1 >= this.c1 AND other.c3 > this.c3".into(),
            false => format!("({}) > ({})", order("other"), order("this")),
        };
        let filter = format!(
            " AND this.c4 <> 3 AND NOT EXISTS (SELECT 1 {of_key} AND {later}) AND CASE this.c4 WHEN 1 THEN {first_operation} <> 2 ELSE 1 END"
        );
        Self {
            changes,
            first_operation,
            filter,
        }
    }

    fn operation_and_mask(&self, option: &str) -> (String, String) {
        let operation = format!(
            "CASE WHEN this.c4 = 1 THEN 1 WHEN {} = 2 THEN 2 ELSE 4 END",
            self.first_operation
        );
        match option {
            "all with merge" => (
                "CASE this.c4 WHEN 1 THEN 1 ELSE 5 END".into(),
                "NULL".into(),
            ),
            "all with mask" => {
                let mask = format!(
                    "CASE {operation} WHEN 4 THEN (SELECT update_mask_union(other.c5) {}) END",
                    self.changes
                );
                (operation, mask)
            }
            _ => (operation, "NULL".into()),
        }
    }
}
