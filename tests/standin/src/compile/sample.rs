//! TABLESAMPLE, which takes whole pages: runs of rows that are neighbours in the table's own order.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sqlparser::ast::{
    Expr, TableSample, TableSampleKind, TableSampleMethod, TableSampleModifier,
    TableSampleQuantity, TableSampleUnit,
};

use super::relation::Content;
use super::{Compiler, Relation};
use crate::catalog::{Column, Table, TableKind};
use crate::error::Result;
use crate::storage::layout::{self, joined};
use crate::types::{Payload, Size, Type};

/// The room for rows on a page, and what each row takes besides its values.
const PAGE_BYTES: i64 = 8096;
const ROW_OVERHEAD: i64 = 9;
/// What stays in a row of a value that lies on other pages.
const POINTER_BYTES: i64 = 24;
/// How many rows the mean width is taken from.
const MEASURED_ROWS: i64 = 1000;

impl Compiler<'_> {
    pub(super) fn sample(
        &mut self,
        mut rows: Relation,
        clause: &TableSampleKind,
    ) -> Result<Relation> {
        let wanted = match clause {
            TableSampleKind::AfterTableAlias(sample)
            | TableSampleKind::BeforeTableAlias(sample) => self.sample_size(sample)?,
        };
        let Some(table) = rows
            .table
            .as_ref()
            .filter(|table| table.kind == TableKind::User)
        else {
            unsupported!("TABLESAMPLE of anything but a user's table");
        };
        let count = format!("SELECT count(*) FROM {}", table.stored());
        let (total, per_page) = (
            self.store.scalar(&count, &[])?.int(),
            self.rows_per_page(table)?,
        );
        // Each page has the same chance, so the sample can be larger than was asked for, or empty.
        let mut chance = SmallRng::seed_from_u64(0);
        let pages: Vec<_> = (0..(total + per_page - 1) / per_page)
            .filter(|_| chance.random_range(0..total) < wanted)
            .collect();
        // SQLite's row_number() would take far longer than this.
        let (mut place, mut ids) = (0, Vec::new());
        let order = self.physical_order(table);
        let all = format!("SELECT rowid FROM {} ORDER BY {order}", table.stored());
        self.store.query(&all, &[], |row| {
            if pages.binary_search(&(place / per_page)).is_ok() {
                ids.push(row[0].int().to_string());
            }
            place += 1;
            Ok(())
        })?;
        let sql = format!(
            "(SELECT * FROM {} WHERE rowid IN ({}))",
            rows.sql,
            joined(ids)
        );
        let on_page = |page: &i64| per_page.min(total - page * per_page) as u64;
        if let Content::Stored(stored) = &mut rows.content {
            stored.sampled = Some(pages.iter().map(on_page).sum());
        }
        Ok(Relation { sql, ..rows })
    }

    fn sample_size(&mut self, sample: &TableSample) -> Result<i64> {
        let TableSample {
            modifier: TableSampleModifier::TableSample,
            name: None | Some(TableSampleMethod::System),
            quantity:
                Some(TableSampleQuantity {
                    parenthesized: true,
                    value,
                    unit: Some(TableSampleUnit::Rows),
                }),
            seed: None,
            bucket: None,
            offset: None,
        } = sample
        else {
            unsupported!("'{sample}'");
        };
        if !matches!(value, Expr::Value(_)) {
            bail!(
                497,
                "Variables are not allowed in the TABLESAMPLE or REPEATABLE clauses."
            );
        }
        match self.row_count(value)? {
            0 => bail!(
                479,
                "Invalid ROWS value or REPEATABLE seed \"0\" in the TABLESAMPLE clause."
            ),
            count => Ok(count),
        }
    }

    fn rows_per_page(&self, table: &Table) -> Result<i64> {
        let widths = joined(
            table
                .columns
                .iter()
                .map(|column| format!("avg({})", stored_width(column))),
        );
        let mut width = ROW_OVERHEAD;
        let sql = format!(
            "SELECT {widths} FROM (SELECT * FROM {} LIMIT {MEASURED_ROWS})",
            table.stored()
        );
        self.store.query(&sql, &[], |means| {
            width += means
                .iter()
                .filter(|mean| !mean.is_null())
                .map(|mean| mean.real())
                .sum::<f64>() as i64;
            Ok(())
        })?;
        Ok((PAGE_BYTES / width).max(1))
    }

    fn physical_order(&self, table: &Table) -> String {
        let functions = &self.context.catalog().partitions.functions;
        let partition = table
            .partitioning
            .map(|by| functions[by.function].number_in_sql(&format!("c{}", by.column)));
        let keys = table.index(1).map(|index| layout::index_keys(table, index));
        joined(partition.into_iter().chain(keys).chain(["rowid".into()]))
    }
}

/// The bytes that a column takes in a row, in SQLite's SQL.
fn stored_width(column: &Column) -> String {
    let (name, declared) = (column.stored(), column.ty.facts().max_length);
    if declared > 0 && !matches!(column.ty.size(), Some(Size::Var(_))) {
        return declared.to_string();
    }
    let unit = 1 + i32::from(matches!(column.ty, Type::Text(text) if text.unicode));
    let bytes = format!("ifnull(length({name}), 0) * {unit}");
    format!("iif({bytes} > 8000, {POINTER_BYTES}, {bytes} + 2)")
}
