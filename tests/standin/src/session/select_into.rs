//! `SELECT ... INTO #table`.

use sqlparser::ast::{Query, SetExpr, TableFactor};

use super::state::Session;
use super::{costs, data};
use crate::compile::{Compiler, Relation};
use crate::context::Context;
use crate::error::Result;
use crate::schema::{self, Editor};
use crate::storage::stage::{INSERT, Plan, Stage};
use crate::syntax::ast::Name;
use crate::tds::Origin;
use crate::tds::token::Command;

pub(super) fn select_into(session: &mut Session, target: &Name, query: &Query) -> Result<()> {
    let compile = |compiler: &mut Compiler| {
        let rows = compiler.query(query)?;
        Ok(compiler.masked_result(rows))
    };
    data::await_turn(session, compile)?;
    let count = session.write(target.sharing(), |session, work, context| {
        let (rows, footprint) = data::compile_in(session, context.clone(), compile)?;
        costs::charge(session, &footprint, None);
        let identity = inherited_identity(&context, query, &rows)?;
        let mut editor = Editor::new(context, &session.state, &session.store);
        let plan = Plan {
            table: schema::create_result_table(&mut editor, target, &rows, identity)?,
            rows: format!("SELECT {INSERT}, NULL, * FROM {}", rows.sql),
            actions: vec![INSERT],
            assigned: Vec::new(),
            computed: Vec::new(),
            can_repeat_rows: false,
        };
        work.temporaries = editor.temporaries;
        let stage = Stage::fill(&session.store, &plan)?;
        let count = stage.count as u64;
        stage.advance_identity(&session.database)?;
        stage.apply().map(|()| count)
    })?;
    session.end_counted(Command::Insert, count);
    Ok(())
}

/// An identity column stays one if it is listed once, by a query without a join or a union. Gives
/// its position, and its seed and step.
fn inherited_identity(
    context: &Context,
    query: &Query,
    rows: &Relation,
) -> Result<Option<(usize, (i64, i64))>> {
    let listed: Vec<_> = (0..rows.columns.len())
        .filter(|&at| matches!(rows.columns[at].1.origin, Origin::Identity))
        .collect();
    let (&[at], SetExpr::Select(select)) = (&listed[..], &*query.body) else {
        return Ok(None);
    };
    match &select.from[..] {
        [from] if from.joins.is_empty() => match &from.relation {
            TableFactor::Table { name, .. } if query.with.is_none() => {
                let table = context.table(&name.into())?;
                Ok(table
                    .columns
                    .iter()
                    .find_map(|column| Some((at, column.identity?))))
            }
            _ => unsupported!("SELECT INTO of an identity column from a derived table"),
        },
        _ => Ok(None),
    }
}
