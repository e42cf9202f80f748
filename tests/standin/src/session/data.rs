//! Statements that read and write rows and variables.

use std::rc::Rc;

use sqlparser::ast::{Cte, Expr, Query};

use super::Session;
use crate::compile::{Compiler, Footprint, Relation, Typed};
use crate::context::Context;
use crate::error::Result;
use crate::journal::Reads;
use crate::storage::stage::Stage;
use crate::syntax::ast::{Modification, Variable};
use crate::tds::token::Command;
use crate::types::convert::{self, Conversion};
use crate::types::{Type, Value};

impl Session {
    /// The result is good for as long as its footprint lives.
    fn compile<T>(
        &mut self,
        context: Rc<Context>,
        compile: impl Fn(&mut Compiler) -> Result<T>,
    ) -> Result<(T, Footprint)> {
        let mut compiler = Compiler::new(context.clone(), &self.state, &self.store);
        let compiled = compile(&mut compiler);
        let footprint = compiler.footprint;
        self.count_reads(
            &footprint.reads,
            Reads {
                statements: 1,
                rows: 0,
            },
        );
        let compiled = compiled?;
        self.note_use(&context, &footprint);
        Ok((compiled, footprint))
    }

    /// Compiles a statement that only reads, though a hint may have it take the writer's lock.
    fn compile_read<T>(
        &mut self,
        compile: impl Fn(&mut Compiler) -> Result<T>,
    ) -> Result<(T, Footprint, Rc<Context>)> {
        self.strike_before(&compile)?;
        loop {
            let context = self.context()?;
            let (compiled, footprint) = self.compile(context.clone(), &compile)?;
            if !footprint.locks || self.state.transaction_count == 0 || self.holds_snapshot() {
                return Ok((compiled, footprint, context));
            }
            self.take_lock()?;
        }
    }

    pub(super) fn value(
        &mut self,
        compile: impl Fn(&mut Compiler) -> Result<Typed>,
    ) -> Result<(Value, Type)> {
        let (value, _footprint, _) = self.compile_read(compile)?;
        let ty = value.ty;
        Ok((value.evaluate(&self.store)?, ty))
    }

    pub(super) fn value_as(&mut self, expr: &Expr, ty: Type) -> Result<Value> {
        let (value, _) = self.value(|compiler| {
            let value = compiler.scalar(expr)?;
            compiler.convert(value, ty, Conversion::Implicit)
        })?;
        Ok(value)
    }

    /// A DECLARE that a loop comes to again keeps the value, unless it gives one.
    pub(super) fn declare(&mut self, variable: &Variable) -> Result<()> {
        let ty = self
            .context()?
            .catalog()
            .resolve_type(&variable.declaration, 1)?;
        self.state
            .variables
            .entry(variable.name.to_lowercase())
            .or_insert((ty, Value::Null));
        variable
            .initial
            .as_ref()
            .map_or(Ok(()), |initial| self.assign(&variable.name, initial))
    }

    pub(super) fn assign(&mut self, name: &str, expr: &Expr) -> Result<()> {
        let (value, ty) = self.value(|compiler| compiler.scalar(expr))?;
        self.state.row_count = 1;
        self.store_variable(name, value, ty)
    }

    pub(super) fn store_variable(&mut self, name: &str, value: Value, from: Type) -> Result<()> {
        let &(ty, _) = self.state.variable(name)?;
        self.state
            .variables
            .insert(name.to_lowercase(), (ty, convert::assign(value, from, ty)?));
        Ok(())
    }

    pub(super) fn select(&mut self, query: &Query) -> Result<()> {
        let (relation, footprint, context) = self.compile_read(|compiler| compiler.query(query))?;
        let assigned = relation
            .columns
            .iter()
            .filter(|(name, _)| name.starts_with('@'))
            .count();
        match assigned {
            0 => self.send_query(
                &context,
                &relation,
                &footprint.reads,
                query.order_by.is_some(),
            ),
            _ if assigned == relation.columns.len() => self.assign_from(&relation, &footprint),
            _ => bail!(
                141,
                "A SELECT statement that assigns a value to a variable must not be combined with data-retrieval operations."
            ),
        }
    }

    /// `SELECT @a = ...` takes its values from the last row, and leaves them alone if none comes.
    fn assign_from(&mut self, relation: &Relation, footprint: &Footprint) -> Result<()> {
        let (mut last, mut count) = (Vec::new(), 0);
        self.store.query(relation.statement(), &[], |row| {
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
        self.state.row_count = count;
        relation
            .columns
            .iter()
            .zip(last)
            .try_for_each(|((name, column), value)| self.store_variable(name, value, column.ty))
    }

    pub(super) fn modify(&mut self, common: &[Cte], modification: &Modification) -> Result<()> {
        let compile = |compiler: &mut Compiler| compiler.modification(common, modification);
        self.strike_before(compile)?;
        let count = self.write(modification.target().sharing(), |session, work, context| {
            let (plan, _footprint) = session.compile(context, compile)?;
            let stage = Stage::fill(&session.store, &plan)?;
            let count = stage.count as u64;
            let identity = stage.advance_identity(&session.database)?;
            work.recorded.add(&stage, &work.snapshot)?;
            work.rows += count;
            stage.apply()?;
            session.state.last_identity = identity.or(session.state.last_identity);
            Ok(count)
        })?;
        let command = match modification {
            Modification::Insert { .. } => Command::Insert,
            Modification::Update(..) => Command::Update,
            Modification::Delete(_) => Command::Delete,
            Modification::Merge(_) => Command::Merge,
        };
        self.end_counted(command, count);
        Ok(())
    }

    pub(super) fn end_counted(&mut self, command: Command, rows: u64) {
        self.state.row_count = rows;
        self.reply.done(
            self.ended(),
            command,
            (!self.state.options.no_count).then_some(rows),
        );
    }
}
