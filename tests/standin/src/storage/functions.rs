//! What the stand-in adds to SQLite: collations, a few aggregates, and `call`.
//!
//! SQLite's own operators have the wrong semantics, so the compiler makes a typed closure for each
//! operation, and the SQL reaches it as `call(id, arguments...)`. A connection has a thread to
//! itself, so the closures live in that thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};

use crate::error::{Result, SqlError};
use crate::types::temporal::INSTANT_DIGITS;
use crate::types::{Collation, INSTANT_COLLATION, Payload, Size, TextType, Type, Value, number};

type Closure = Rc<dyn Fn(Vec<Value>) -> Result<Value>>;

thread_local! {
    static CLOSURES: RefCell<Vec<Closure>> = const { RefCell::new(Vec::new()) };
    /// SQLite passes on only an error's text; the error itself waits here.
    static FAILURE: Cell<Option<SqlError>> = const { Cell::new(None) };
}

/// Keeps the closures of one statement callable. Sets nest as statements do.
pub struct Closures {
    start: usize,
}

impl Closures {
    pub fn new() -> Self {
        Self {
            start: CLOSURES.with_borrow(Vec::len),
        }
    }

    pub fn add(&mut self, closure: impl Fn(Vec<Value>) -> Result<Value> + 'static) -> usize {
        CLOSURES.with_borrow_mut(|closures| {
            closures.push(Rc::new(closure));
            closures.len() - 1
        })
    }
}

impl Drop for Closures {
    fn drop(&mut self) {
        CLOSURES.with_borrow_mut(|closures| closures.truncate(self.start));
    }
}

pub fn take_failure() -> Option<SqlError> {
    FAILURE.take()
}

fn fail(error: SqlError) -> rusqlite::Error {
    FAILURE.set(Some(error.clone()));
    rusqlite::Error::UserFunctionError(error.into())
}

fn call(context: &mut Context) -> rusqlite::Result<Value> {
    let id = context.get::<i64>(0)? as usize;
    let closure = CLOSURES.with_borrow(|closures| closures[id].clone());
    let arguments = (1..context.len())
        .map(|at| context.get(at))
        .collect::<rusqlite::Result<_>>()?;
    closure(arguments).map_err(fail)
}

/// An aggregate that starts from its first value, and is NULL over no rows.
struct Fold(fn(Value, Value) -> Result<Value>);

impl Aggregate<Option<Value>, Value> for Fold {
    fn init(&self, _: &mut Context) -> rusqlite::Result<Option<Value>> {
        Ok(None)
    }

    fn step(&self, context: &mut Context, total: &mut Option<Value>) -> rusqlite::Result<()> {
        let next = context.get(0)?;
        *total = Some(match total.take() {
            Some(total) => self.0(total, next).map_err(fail)?,
            None => next,
        });
        Ok(())
    }

    fn finalize(&self, _: &mut Context, total: Option<Option<Value>>) -> rusqlite::Result<Value> {
        Ok(total.flatten().unwrap_or(Value::Null))
    }
}

fn only_value(_: Value, _: Value) -> Result<Value> {
    bail!(512, "Subquery returned more than 1 value.")
}

fn decimal_sum(total: Value, next: Value) -> Result<Value> {
    if total.is_null() || next.is_null() {
        return Ok(if total.is_null() { next } else { total });
    }
    let sum = number::decimal_units(total.bytes()).checked_add(number::decimal_units(next.bytes()));
    sum.map(number::decimal_value)
        .ok_or_else(|| number::overflow(Type::numeric(38, 0)))
}

fn update_mask_union(total: Value, next: Value) -> Result<Value> {
    Ok(Value::Blob(
        total
            .bytes()
            .iter()
            .zip(next.bytes())
            .map(|(a, b)| a | b)
            .collect(),
    ))
}

/// Change Tracking's masks are lists of column ids, and NULL means every column.
fn column_mask_union(total: Value, next: Value) -> Result<Value> {
    let (Value::Blob(mut total), Value::Blob(next)) = (total, next) else {
        return Ok(Value::Null);
    };
    for id in next.chunks(4) {
        if !total.chunks(4).any(|known| known == id) {
            total.extend(id);
        }
    }
    Ok(total.into())
}

fn through_code_page(context: &mut Context) -> rusqlite::Result<Option<String>> {
    let collation = Collation::named(&context.get::<String>(1)?).map_err(fail)?;
    let narrow = TextType {
        unicode: false,
        size: Size::Max,
        collation,
    };
    Ok(context
        .get::<Option<String>>(0)?
        .map(|text| narrow.admit(text)))
}

fn add_collation(connection: &Connection, name: &str) -> rusqlite::Result<()> {
    match Collation::from_sqlite_name(name) {
        Some((collation, unicode)) => {
            connection.create_collation(name, move |a, b| collation.compare(a, b, unicode))
        }
        None => Ok(()),
    }
}

pub fn register(connection: &Connection) -> Result<()> {
    let pure = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("call", -1, pure, call)?;
    connection.create_scalar_function("call_volatile", -1, FunctionFlags::SQLITE_UTF8, call)?;
    connection.create_scalar_function("through_code_page", 2, pure, through_code_page)?;
    // SQLite's reading of a float literal is not exact.
    connection.create_scalar_function("real_from_bits", 1, pure, |context| {
        Ok(f64::from_bits(context.get::<i64>(0)? as u64))
    })?;
    for (name, fold) in [
        ("only_value", Fold(only_value)),
        ("decimal_sum", Fold(decimal_sum)),
        ("update_mask_union", Fold(update_mask_union)),
        ("column_mask_union", Fold(column_mask_union)),
    ] {
        connection.create_aggregate_function(name, 1, pure, fold)?;
    }
    connection.create_collation(INSTANT_COLLATION, |a, b| {
        a.get(..INSTANT_DIGITS).cmp(&b.get(..INSTANT_DIGITS))
    })?;
    Ok(connection.collation_needed(add_collation)?)
}
