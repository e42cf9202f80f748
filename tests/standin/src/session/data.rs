//! Statements that read and write rows and variables.

use std::rc::Rc;

use sqlparser::ast::{Cte, Expr, Query};

use super::state::Session;
use super::waits::Wait;
use super::{costs, results, strikes};
use crate::compile::{Compiler, Footprint, Relation, Typed};
use crate::context::Context;
use crate::error::Result;
use crate::journal::Reads;
use crate::schema;
use crate::storage::stage::Stage;
use crate::syntax::ast::{Modification, QueryHints, Variable};
use crate::tds::token::Command;
use crate::types::convert::{self, Conversion};
use crate::types::{Type, Value};

/// The result is good for as long as its footprint lives.
pub(super) fn compile_in<T>(
    session: &mut Session,
    context: Rc<Context>,
    compile: impl Fn(&mut Compiler) -> Result<T>,
) -> Result<(T, Footprint)> {
    let mut compiler = Compiler::new(context.clone(), &session.state, &session.store);
    let compiled = compile(&mut compiler);
    let footprint = compiler.footprint;
    results::count_reads(
        session,
        &footprint.reads,
        Reads {
            statements: 1,
            ..Reads::default()
        },
    );
    let compiled = compiled?;
    session.note_use(&context, &footprint);
    Ok((compiled, footprint))
}

/// Lets planted faults strike, and waits for any open DDL that is in the statement's way.
pub(super) fn await_turn<T>(
    session: &mut Session,
    compile: impl Fn(&mut Compiler) -> Result<T>,
) -> Result<()> {
    strikes::strike_before(session, &compile)?;
    let mut wait = Wait::new(&session.state);
    while !session
        .database
        .schema_locks
        .held_against(session.state.spid)
        .is_empty()
    {
        let context = session.context()?;
        let mut compiler = Compiler::new(context.clone(), &session.state, &session.store);
        // The real compilation reports any error.
        let _ = compile(&mut compiler);
        if !compiler.is_blocked() {
            break;
        }
        drop(compiler);
        session.await_schema(&mut wait, &context.locked)?;
    }
    Ok(())
}

/// Compiles a statement that only reads, though a hint may have it take the writer's lock.
fn compile_read<T>(
    session: &mut Session,
    compile: impl Fn(&mut Compiler) -> Result<T>,
) -> Result<(T, Footprint, Rc<Context>)> {
    await_turn(session, &compile)?;
    loop {
        let context = session.context()?;
        let (compiled, footprint) = compile_in(session, context.clone(), &compile)?;
        session.transaction.has_other_work |=
            footprint.locks && session.state.transaction_count > 0;
        if !footprint.locks || session.state.transaction_count == 0 || session.holds_snapshot() {
            return Ok((compiled, footprint, context));
        }
        session.require_writable()?;
        session.take_lock()?;
    }
}

pub(super) fn value(
    session: &mut Session,
    compile: impl Fn(&mut Compiler) -> Result<Typed>,
) -> Result<(Value, Type)> {
    let (value, footprint, _) = compile_read(session, compile)?;
    costs::charge(session, &footprint, None);
    let ty = value.ty;
    Ok((value.evaluate(&session.store)?, ty))
}

pub(super) fn value_as(session: &mut Session, expr: &Expr, ty: Type) -> Result<Value> {
    let (value, _) = value(session, |compiler| {
        let value = compiler.scalar(expr)?;
        compiler.convert(value, ty, Conversion::Implicit)
    })?;
    Ok(value)
}

/// A DECLARE that a loop comes to again keeps the value, unless it gives one.
pub(super) fn declare(session: &mut Session, variable: &Variable) -> Result<()> {
    let ty = session
        .context()?
        .catalog()
        .resolve_type(&variable.declaration, 1)?;
    session.state.locals.insert(variable.name.to_lowercase());
    session
        .state
        .variables
        .entry(variable.name.to_lowercase())
        .or_insert((ty, Value::Null));
    variable
        .initial
        .as_ref()
        .map_or(Ok(()), |initial| assign(session, &variable.name, initial))
}

pub(super) fn assign(session: &mut Session, name: &str, expr: &Expr) -> Result<()> {
    let (value, ty) = value(session, |compiler| {
        let value = compiler.scalar(expr)?;
        Ok(compiler.masked(value))
    })?;
    session.state.row_count = 1;
    store_variable(session, name, value, ty)
}

pub(super) fn store_variable(
    session: &mut Session,
    name: &str,
    value: Value,
    from: Type,
) -> Result<()> {
    let &(ty, _) = session.state.variable(name)?;
    session
        .state
        .variables
        .insert(name.to_lowercase(), (ty, convert::assign(value, from, ty)?));
    Ok(())
}

pub(super) fn select(session: &mut Session, query: &Query, hints: QueryHints) -> Result<()> {
    let (relation, footprint, context) = compile_read(session, |compiler| {
        let relation = compiler.result(query, hints)?;
        Ok(compiler.masked_result(relation))
    })?;
    let assigned = relation
        .columns
        .iter()
        .filter(|(name, _)| name.starts_with('@'))
        .count();
    match assigned {
        0 => results::send_query(
            session,
            &context,
            &relation,
            &footprint,
            query.order_by.is_some(),
        ),
        _ if assigned == relation.columns.len() => assign_from(session, &relation, &footprint),
        _ => bail!(
            141,
            "A SELECT statement that assigns a value to a variable must not be combined with data-retrieval operations."
        ),
    }
}

/// `SELECT @a = ...` takes its values from the last row, and leaves them alone if none comes.
fn assign_from(session: &mut Session, relation: &Relation, footprint: &Footprint) -> Result<()> {
    costs::charge(session, footprint, None);
    let (mut last, mut count) = (Vec::new(), 0);
    session.store.query(relation.statement(), &[], |row| {
        (last, count) = (row, count + 1);
        Ok(())
    })?;
    if count > 1
        && relation
            .columns
            .iter()
            .any(|(name, _)| footprint.variables.contains(&name.to_lowercase()))
    {
        unsupported!("a variable that gathers values from row to row");
    }
    session.state.row_count = count;
    relation
        .columns
        .iter()
        .zip(last)
        .try_for_each(|((name, column), value)| store_variable(session, name, value, column.ty))
}

pub(super) fn modify(
    session: &mut Session,
    common: &[Cte],
    modification: &Modification,
) -> Result<()> {
    let compile = |compiler: &mut Compiler| compiler.modification(common, modification);
    await_turn(session, compile)?;
    let count = session.write(modification.target().sharing(), |session, work, context| {
        let (plan, footprint) = compile_in(session, context, compile)?;
        costs::charge(session, &footprint, None);
        let stage = Stage::fill(&session.store, &plan)?;
        let count = stage.count as u64;
        let identity = stage.advance_identity(&session.database)?;
        work.recorded.add(&stage, &work.snapshot)?;
        work.rows += count;
        stage.apply()?;
        schema::check_foreign_keys(&session.store, &work.snapshot.catalog, &plan)?;
        session.state.last_identity = identity.or(session.state.last_identity);
        Ok(count)
    })?;
    let command = match modification {
        Modification::Insert { .. } => Command::Insert,
        Modification::Update(..) => Command::Update,
        Modification::Delete(_) => Command::Delete,
        Modification::Merge(_) => Command::Merge,
    };
    session.end_counted(command, count);
    Ok(())
}
