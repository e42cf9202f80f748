//! FROM: tables, views, table functions and joins.

use sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, JoinConstraint, JoinOperator, Query, TableFactor,
    TableWithJoins,
};

use super::hints::TableHints;
use super::relation::{Content, stored_columns};
use super::scope::{Scope, Source};
use super::typed::common_type;
use super::{Compiler, Relation, Typed};
use crate::catalog::{Object, SYS, Table, TableKind};
use crate::context::invalid_object;
use crate::error::Result;
use crate::storage::layout::{joined, literal};
use crate::syntax::ast::{Isolation, Name};
use crate::types::{Payload, Type};
use crate::views::{self, View};

pub fn plain_arguments(arguments: &[FunctionArg]) -> Result<Vec<&Expr>> {
    let plain = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        _ => bail!(102, "Incorrect syntax near '{argument}'."),
    });
    plain.collect()
}

fn reads_one_temporary(query: &Query) -> bool {
    match query.body.as_select().map(|select| &select.from[..]) {
        Some(
            [
                TableWithJoins {
                    relation: TableFactor::Table { name, .. },
                    joins,
                },
            ],
        ) => joins.is_empty() && Name::from(name).is_temporary(),
        _ => false,
    }
}

impl Compiler<'_> {
    pub(super) fn table_list(&mut self, tables: &[TableWithJoins]) -> Result<String> {
        tables
            .iter()
            .map(|table| self.joins(table))
            .collect::<Result<Vec<_>>>()
            .map(joined)
    }

    fn joins(&mut self, table: &TableWithJoins) -> Result<String> {
        let first = self.scope().sources.len();
        let mut sql = self.table_factor(&table.relation)?;
        for join in &table.joins {
            let (kind, constraint) = match &join.join_operator {
                JoinOperator::Join(on) | JoinOperator::Inner(on) => ("INNER", on),
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => ("LEFT", on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ("RIGHT", on),
                JoinOperator::FullOuter(on) => ("FULL", on),
                JoinOperator::CrossJoin(on) => ("", on),
                _ => unsupported!("'{join}'"),
            };
            let right = self.scope().sources.len();
            let item = self.table_factor(&join.relation)?;
            let conjuncts = self.scope().conjuncts.len();
            let on = match constraint {
                JoinConstraint::On(condition) if !kind.is_empty() => {
                    let restricted = match kind {
                        "INNER" => first..right + 1,
                        "LEFT" => right..right + 1,
                        _ => 0..0,
                    };
                    format!("ON {}", self.filter(condition, restricted)?)
                }
                JoinConstraint::None if kind.is_empty() => String::new(),
                _ => bail!(102, "Incorrect syntax near '{join}'."),
            };
            let Scope {
                sources,
                conjuncts: all,
                ..
            } = self.scope();
            all[conjuncts..]
                .iter_mut()
                .for_each(|conjunct| conjunct.is_outer = kind != "INNER");
            // The parser has no other place for the hint LOOP.
            sources[right].is_looped = join.global;
            let optional = match kind {
                "LEFT" => &mut sources[right..],
                "RIGHT" => &mut sources[first..right],
                "FULL" => &mut sources[first..],
                _ => &mut [],
            };
            optional.iter_mut().for_each(Source::make_nullable);
            sql += &format!(" {kind} JOIN {item} {on}");
        }
        Ok(sql)
    }

    fn table_factor(&mut self, factor: &TableFactor) -> Result<String> {
        // An item cannot see the items beside it.
        let beside = std::mem::take(&mut self.scope().sources);
        let named = self.named_relation(factor);
        self.scope().sources = beside;
        let (name, relation) = named?;
        self.add_source(&name, relation)
    }

    pub(super) fn named_relation(&mut self, factor: &TableFactor) -> Result<(String, Relation)> {
        match factor {
            TableFactor::Derived {
                subquery,
                alias: Some(alias),
                lateral: false,
                ..
            } => {
                let mut rows = self.derived_table(subquery, alias)?;
                // In a subquery, SQLite would scan the #table for each outer row, where the server
                // would hash it once. OFFSET makes SQLite copy the rows, and it indexes such a copy.
                if self.scopes.len() > 1 && reads_one_temporary(subquery) {
                    rows.sql = format!("(SELECT * FROM {} LIMIT -1 OFFSET 0)", rows.sql);
                }
                Ok((alias.name.value.clone(), rows))
            }
            TableFactor::Derived { .. } => bail!(102, "Incorrect syntax near ')'."),
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                sample,
                ..
            } => {
                let hints = TableHints::read(with_hints)?;
                self.footprint.locks |= hints.locks;
                let name = Name::from(name);
                self.context.require_local(&name)?;
                let mut relation = match args {
                    None => self.table_or_view(&name)?,
                    Some(_)
                        if alias.is_none() && name.object().eq_ignore_ascii_case("CHANGETABLE") =>
                    {
                        bail!(
                            22104,
                            "A table returned by the CHANGETABLE function must be aliased."
                        )
                    }
                    Some(arguments) => {
                        self.table_function(&name, &plain_arguments(&arguments.args)?)?
                    }
                };
                match &mut relation.content {
                    Content::Stored(stored) => {
                        stored.forced_index =
                            hints.forced_index(&stored.table, self.context.collation())?;
                        stored.is_dirty = hints.is_dirty;
                    }
                    Content::Catalog if hints.is_dirty => relation.content = Content::Other,
                    _ => {}
                }
                if let Some(sample) = sample {
                    relation = self.sample(relation, sample)?;
                }
                Ok((
                    alias
                        .as_ref()
                        .map_or(name.object(), |alias| &alias.name.value)
                        .into(),
                    relation,
                ))
            }
            _ => unsupported!("'{factor}' in FROM"),
        }
    }

    fn is_system(&self, name: &Name) -> bool {
        self.context.catalog().schema_of(name) == Some(SYS)
    }

    fn table_or_view(&mut self, name: &Name) -> Result<Relation> {
        let collation = self.context.collation();
        if let Some((_, relation)) = self.common_tables.iter().rfind(|(known, _)| {
            name.schema().is_none() && collation.same_name(known, name.object())
        }) {
            return Ok(relation.clone());
        }
        if self.is_system(name) {
            let view =
                views::system(name.object(), collation).ok_or_else(|| invalid_object(name))?;
            self.note_read("sys", view.name);
            return Ok(Relation {
                content: Content::Catalog,
                ..self.view(view)?
            });
        }
        // A fault can be planted on a name that does not exist just now.
        self.note_read(name.schema().unwrap_or("dbo"), name.object());
        let table = self.context.table(name)?;
        self.context.require("SELECT", &table)?;
        self.note_use_of(&table)?;
        Ok(match table.kind {
            TableKind::User | TableKind::Temporary => self.visible_rows(table)?,
            TableKind::Generated => self.view(views::cdc_table(&table.name))?,
            TableKind::Captured => {
                // The hint makes SQLite end its scan at the query's own upper bound, if it has one.
                let sql = format!(
                    "(SELECT * FROM {} WHERE likelihood(c1 <= {}, 0.99))",
                    table.stored(),
                    literal(self.context.captured())
                );
                let mut columns = stored_columns(&table.columns);
                self.note_masks(&table, &mut columns);
                Relation {
                    sql,
                    columns,
                    table: None,
                    content: Content::of(table),
                }
            }
        })
    }

    /// Applies the rules of snapshot isolation.
    pub(super) fn note_use_of(&mut self, table: &Table) -> Result<()> {
        if table.kind == TableKind::Temporary {
            self.footprint.uses_temporaries = true;
            return Ok(());
        }
        self.footprint.uses_tables = true;
        let database = &self.context.database;
        if self.state.options.isolation != Isolation::Snapshot {
            Ok(())
        } else if self.state.began_without_snapshot {
            bail!(
                3951,
                "Transaction failed in database '{}' because the statement was run under snapshot isolation but the transaction did not start in snapshot isolation.",
                database.name
            )
        } else if !database.settings.lock().allows_snapshot {
            bail!(
                3952,
                "Snapshot isolation transaction failed accessing database '{}' because snapshot isolation is not allowed in this database.",
                database.name
            )
        } else if database
            .catalog()
            .tables
            .get(&table.id)
            .is_some_and(|newest| newest.revision > table.revision)
        {
            bail!(
                3961,
                "Snapshot isolation transaction failed in database '{}' because a concurrent DDL statement has modified '{}'.",
                database.name,
                table.name
            )
        } else {
            Ok(())
        }
    }

    fn view(&mut self, view: &View) -> Result<Relation> {
        let columns = view.columns(self.context.collation());
        Ok(Relation {
            sql: view.materialise(&self.context, self.store, &columns)?,
            columns: stored_columns(&columns),
            table: None,
            content: Content::Other,
        })
    }

    fn table_function(&mut self, name: &Name, arguments: &[&Expr]) -> Result<Relation> {
        if name.schema().is_none() && name.object().eq_ignore_ascii_case("CHANGETABLE") {
            return self.tracked_changes(arguments);
        }
        let arguments = self.scalars(arguments.iter().copied())?;
        if name.schema().is_none() && name.object().eq_ignore_ascii_case("GENERATE_SERIES") {
            return self.series(arguments);
        }
        self.note_read(name.schema().unwrap_or("dbo"), name.object());
        match self.context.catalog().find(name) {
            Some(Object::ChangeFunction { instance, net }) => {
                self.captured_changes(instance, net, arguments)
            }
            Some(Object::Module(_)) => unsupported!("calling '{name}' outside a security policy"),
            Some(Object::Table(_)) => bail!(
                215,
                "Parameters supplied for object '{name}' which is not a function."
            ),
            None if self.is_system(name) && name.object() == views::LOG_STATS.name => {
                self.view(&views::LOG_STATS)
            }
            None => Err(invalid_object(name)),
        }
    }

    fn series(&mut self, arguments: Vec<Typed>) -> Result<Relation> {
        let ty = common_type(&arguments)?;
        if !ty.is_integer() || arguments.iter().any(Typed::can_be_null) {
            unsupported!("GENERATE_SERIES over anything but integer constants");
        }
        let numbers = arguments
            .into_iter()
            .map(|argument| Ok(self.evaluate(argument, Type::BigInt)?.int()));
        let (start, stop, step) = match numbers.collect::<Result<Vec<_>>>()?[..] {
            [start, stop] => (start, stop, if start <= stop { 1 } else { -1 }),
            [start, stop, step] if step != 0 => (start, stop, step),
            _ => bail!(
                4199,
                "The arguments of the generate_series function are invalid."
            ),
        };
        let within = format!("{} {stop}", if step > 0 { "<=" } else { ">=" });
        let rows = format!(
            "SELECT {start} WHERE {start} {within} UNION ALL SELECT n + {step} FROM series WHERE n + {step} {within}"
        );
        Ok(Relation::select(
            vec![("value".into(), Typed::column("n".into(), ty, false))],
            &format!("FROM (WITH RECURSIVE series(n) AS ({rows}) SELECT n FROM series)"),
        ))
    }
}
