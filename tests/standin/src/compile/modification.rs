//! INSERT, UPDATE, DELETE and MERGE, each as a query for the rows to [stage](crate::storage::stage).

use std::sync::Arc;

use sqlparser::ast::{Cte, Expr};

use super::scope::Source;
use super::{Compiler, Relation, Typed};
use crate::catalog::{Column, Table, TableKind};
use crate::error::Result;
use crate::storage::layout::joined;
use crate::storage::stage::{self, DELETE, INSERT, Plan, UPDATE};
use crate::syntax::ast::{
    Assignments, InsertSource, Matching, Merge, MergeAction, Modification, Name, Selection,
};

fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT"))
}

fn no_row(table: &Table) -> Vec<String> {
    vec!["NULL".into(); table.columns.len()]
}

impl Compiler<'_> {
    pub fn modification(&mut self, common: &[Cte], modification: &Modification) -> Result<Plan> {
        self.add_common_tables(common)?;
        let mut plan = self.in_new_scope(|compiler| match modification {
            Modification::Insert {
                target,
                columns,
                source,
            } => compiler.insert(target, columns, source),
            Modification::Update(selection, assignments) => {
                compiler.update_or_delete(selection, Some(assignments))
            }
            Modification::Delete(selection) => compiler.update_or_delete(selection, None),
            Modification::Merge(merge) => compiler.merge(merge),
        })?;
        let table = plan.table.clone();
        for column in &table.columns {
            if let Some(formula) = &column.computed {
                let value = self.over_columns(&table, stage::column, formula)?;
                plan.computed.push(format!(
                    "{} = {}",
                    stage::column(column),
                    self.coerce(value, column.ty)?
                ));
            }
        }
        Ok(plan)
    }

    /// An expression over one row of `table`, whose columns SQLite knows as `stored` says.
    pub fn over_columns(
        &mut self,
        table: &Table,
        stored: fn(&Column) -> String,
        expr: &Expr,
    ) -> Result<Typed> {
        let plain = table
            .columns
            .iter()
            .filter(|column| column.computed.is_none());
        let columns = plain
            .map(|column| {
                (
                    column.name.clone(),
                    Typed::column(stored(column), column.ty, column.nullable),
                )
            })
            .collect();
        self.in_new_scope(|compiler| {
            compiler.scope().sources.push(Source {
                name: table.name.clone(),
                columns,
                ..Source::default()
            });
            compiler.scalar(expr)
        })
    }

    fn begin_plan(&mut self, table: &Arc<Table>, actions: Vec<i64>) -> Result<Plan> {
        self.footprint.writes.push(
            self.context
                .path(self.context.schema_name(table), &table.name),
        );
        if !matches!(table.kind, TableKind::User | TableKind::Temporary) {
            unsupported!("writing to CDC's own tables");
        }
        for (action, permission) in [(INSERT, "INSERT"), (UPDATE, "UPDATE"), (DELETE, "DELETE")] {
            if actions.contains(&action) {
                self.context.require(permission, table)?;
                let mut triggers = self.context.catalog().triggers_on(table.id);
                if triggers.any(|trigger| trigger.events.contains(&permission)) {
                    unsupported!("running the {permission} trigger of '{}'", table.name);
                }
            }
        }
        self.note_use_of(table)?;
        Ok(Plan {
            table: table.clone(),
            rows: String::new(),
            actions,
            assigned: Vec::new(),
            computed: Vec::new(),
            can_repeat_rows: false,
        })
    }

    fn insert(&mut self, target: &Name, names: &[String], source: &InsertSource) -> Result<Plan> {
        let table = self.context.table(target)?;
        let plan = self.begin_plan(&table, vec![INSERT])?;
        let mut positions = self.inserted_positions(&table, names)?;
        let rows = match source {
            InsertSource::Query(query) => self.query(query)?,
            InsertSource::Rows(rows) => {
                let rows = rows
                    .iter()
                    .map(|row| self.given_values(&table, &positions, row))
                    .collect::<Result<_>>()?;
                self.values(rows)?
            }
            InsertSource::Loaded {
                table: loaded,
                types,
                keeps_nulls,
            } => {
                let mut outputs = Vec::new();
                for (number, (&ty, &at)) in types.iter().zip(&positions).enumerate() {
                    let (mut value, column) =
                        (Typed::sql(format!("c{number}"), ty), &table.columns[at]);
                    if !keeps_nulls && column.default.is_some() {
                        let default = self.default_of(column)?;
                        value = self.first_not_null(&[value, default], ty)?;
                    }
                    outputs.push((String::new(), value));
                }
                Relation::select(outputs, &format!("FROM {loaded} ORDER BY rowid"))
            }
            InsertSource::Defaults => {
                positions.clear();
                self.values(vec![vec![Typed::null()]])?
            }
        };
        if !positions.is_empty() && rows.columns.len() != positions.len() {
            return Err(count_mismatch());
        }
        let given = positions
            .into_iter()
            .zip(rows.columns.into_iter().map(|(_, value)| value))
            .collect();
        let row = self.new_row(&table, given, None)?;
        // OFFSET keeps SQLite from merging the two queries, and so numbering rows before their sort.
        Ok(Plan {
            rows: format!(
                "SELECT {INSERT}, NULL, {} FROM (SELECT * FROM {} LIMIT -1 OFFSET 0)",
                joined(row),
                rows.sql
            ),
            ..plan
        })
    }

    fn inserted_positions(&self, table: &Table, names: &[String]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Ok((0..table.columns.len())
                .filter(|&at| {
                    table.columns[at].identity.is_none() && table.columns[at].computed.is_none()
                })
                .collect());
        }
        names
            .iter()
            .map(|name| table.position(name, self.context.collation()))
            .collect()
    }

    fn given_values<'e>(
        &mut self,
        table: &Table,
        positions: &[usize],
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<Typed>> {
        let exprs: Vec<_> = exprs.into_iter().collect();
        if exprs.len() != positions.len() {
            return Err(count_mismatch());
        }
        exprs
            .into_iter()
            .zip(positions)
            .map(|(expr, &at)| {
                if is_default(expr) {
                    self.default_of(&table.columns[at])
                } else {
                    self.scalar(expr)
                }
            })
            .collect()
    }

    fn update_or_delete(
        &mut self,
        selection: &Selection,
        assignments: Option<&Assignments>,
    ) -> Result<Plan> {
        let mut from = self.table_list(&selection.from)?;
        let (collation, named) = (
            self.context.collation(),
            self.context.table(&selection.target),
        );
        let sources = &self.scope().sources;
        let by_alias = sources.iter().position(|source| {
            selection.target.schema().is_none()
                && collation.same_name(&source.name, selection.target.object())
        });
        let by_table = sources.iter().position(|source| {
            source
                .table
                .as_ref()
                .zip(named.as_ref().ok())
                .is_some_and(|(a, b)| a.stored() == b.stored())
        });
        let at = match by_alias.or(by_table) {
            Some(at) => at,
            None => {
                let table = named?;
                if selection.filter.is_some() {
                    self.context.require("SELECT", &table)?;
                }
                let rows = self.visible_rows(table)?;
                let item = self.add_source(selection.target.object(), rows)?;
                from = if from.is_empty() {
                    item
                } else {
                    format!("{item}, {from}")
                };
                self.scope().sources.len() - 1
            }
        };
        let target = self.scope().sources[at].clone();
        let Some(table) = &target.table else {
            unsupported!("changing rows through a derived table")
        };
        let action = if assignments.is_some() {
            UPDATE
        } else {
            DELETE
        };
        let mut plan = self.begin_plan(table, vec![action])?;
        let row = assignments.map_or(Ok(no_row(table)), |assignments| {
            self.updated_row(&mut plan, &target, assignments)
        })?;
        let (id, filter) = (
            format!("{}.rowid", target.alias),
            self.clause("WHERE", selection.filter.as_ref())?,
        );
        // A row that joins more than once still changes once.
        let once = if self.scope().sources.len() > 1 {
            format!("GROUP BY {id} HAVING {id} IS NOT NULL")
        } else {
            String::new()
        };
        let key = table
            .primary_key()
            .map(|index| table.key_positions(index))
            .unwrap_or_default();
        let key = key
            .into_iter()
            .map(|at| target.columns[at].1.comparable())
            .collect::<Result<Vec<_>>>()?;
        let order = if key.is_empty() {
            String::new()
        } else {
            format!("ORDER BY {}", joined(key))
        };
        let limit = selection
            .top
            .as_ref()
            .map_or(Ok(-1), |count| self.row_count(count))?;
        Ok(Plan {
            rows: format!(
                "SELECT {action}, {id}, {} FROM {from} {filter} {once} {order} LIMIT {limit}",
                joined(row)
            ),
            ..plan
        })
    }

    fn updated_row(
        &mut self,
        plan: &mut Plan,
        target: &Source,
        assignments: &Assignments,
    ) -> Result<Vec<String>> {
        let table = &plan.table;
        let positions = assignments
            .iter()
            .map(|(name, _)| table.position(name, self.context.collation()))
            .collect::<Result<Vec<_>>>()?;
        let values =
            self.given_values(table, &positions, assignments.iter().map(|(_, expr)| expr))?;
        plan.assigned
            .extend(positions.iter().map(|&at| table.columns[at].id));
        self.new_row(
            table,
            positions.into_iter().zip(values).collect(),
            Some(target),
        )
    }

    fn merge(&mut self, merge: &Merge) -> Result<Plan> {
        let table = self.context.table(&merge.target)?;
        self.context.require("SELECT", &table)?;
        let actions = merge.clauses.iter().map(|clause| match clause.action {
            MergeAction::Insert(..) => INSERT,
            MergeAction::Update(_) => UPDATE,
            MergeAction::Delete => DELETE,
        });
        let mut plan = self.begin_plan(&table, actions.collect())?;
        let (name, rows) = self.named_relation(&merge.source)?;
        let source_item = self.add_source(
            &name,
            Relation {
                sql: format!("(SELECT *, 1 AS present FROM {})", rows.sql),
                ..rows
            },
        )?;
        let target_rows = self.visible_rows(table.clone())?;
        let target_item =
            self.add_source(merge.alias.as_ref().unwrap_or(&table.name), target_rows)?;
        let on = self.condition(&merge.on)?;
        let [source, target] = [0, 1].map(|at| self.scope().sources[at].clone());
        let (mut chosen, mut rows) = (String::from("CASE"), Vec::new());
        for (number, clause) in merge.clauses.iter().enumerate() {
            let (matching, visible) = match clause.matching {
                Matching::Both => (
                    format!(
                        "{}.present AND {}.rowid IS NOT NULL",
                        source.alias, target.alias
                    ),
                    vec![source.clone(), target.clone()],
                ),
                Matching::SourceOnly => (
                    format!("{}.rowid IS NULL", target.alias),
                    vec![source.clone()],
                ),
                Matching::TargetOnly => (
                    format!("{}.present IS NULL", source.alias),
                    vec![target.clone()],
                ),
            };
            self.scope().sources = visible;
            chosen += &format!(
                " WHEN {matching} {} THEN {number}",
                self.clause("AND", clause.condition.as_ref())?
            );
            let row = match &clause.action {
                MergeAction::Insert(names, exprs) => {
                    let positions = self.inserted_positions(&table, names)?;
                    let values = self.given_values(&table, &positions, exprs)?;
                    self.new_row(&table, positions.into_iter().zip(values).collect(), None)?
                }
                MergeAction::Update(assignments) => {
                    self.updated_row(&mut plan, &target, assignments)?
                }
                MergeAction::Delete => no_row(&table),
            };
            rows.push(
                [
                    vec![
                        plan.actions[number].to_string(),
                        format!("{}.rowid", target.alias),
                    ],
                    row,
                ]
                .concat(),
            );
        }
        let by_clause = |at: usize| {
            let branches: String = rows
                .iter()
                .enumerate()
                .map(|(number, row)| format!(" WHEN {number} THEN {}", row[at]))
                .collect();
            format!("CASE clause.value{branches} END")
        };
        let join = if merge
            .clauses
            .iter()
            .any(|clause| clause.matching == Matching::TargetOnly)
        {
            "FULL"
        } else {
            "LEFT"
        };
        // `json_each` chooses the clause once for all columns, and gives no row if none applies.
        let list = joined((0..table.columns.len() + 2).map(by_clause));
        Ok(Plan {
            rows: format!(
                "SELECT {list} FROM {source_item} {join} JOIN {target_item} ON {on} CROSS JOIN json_each({chosen} END) AS clause"
            ),
            can_repeat_rows: true,
            ..plan
        })
    }
}

fn count_mismatch() -> crate::error::SqlError {
    error!(
        213,
        "Column name or number of supplied values does not match table definition."
    )
}
