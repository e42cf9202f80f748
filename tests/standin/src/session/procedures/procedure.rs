//! A system procedure, its arguments, and the checks that several procedures share.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::catalog::Instance;
use crate::context::Context;
use crate::error::Result;
use crate::session::state::Session;
use crate::tds::request::Argument;
use crate::types::{Payload, Value, convert};
use crate::views;

pub struct Procedure {
    pub name: &'static str,
    /// As [`views::columns`] reads them, without the `@`. Here `?` marks what may be left out.
    pub parameters: &'static str,
    pub run: fn(&mut Session, &Arguments) -> Result<()>,
}

/// By parameter name, each in its parameter's type. NULLs are left out.
pub struct Arguments(pub HashMap<String, Value>);

impl Arguments {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.str().trim_end())
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.0.get(name).map(Value::int)
    }

    pub fn required_text(&self, name: &str) -> Result<&str> {
        self.text(name).ok_or_else(|| {
            error!(
                22923,
                "Could not continue, because the parameter @{name} is NULL."
            )
        })
    }
}

impl Procedure {
    pub fn call(&self, session: &mut Session, arguments: &[Argument]) -> Result<()> {
        let (name, parameters) = (
            self.name,
            views::columns(self.parameters, session.database.catalog().collation),
        );
        let mut values = HashMap::new();
        for (at, argument) in arguments.iter().enumerate() {
            let parameter = match argument.name.strip_prefix('@') {
                Some(given) => {
                    let parameter = parameters
                        .iter()
                        .find(|parameter| parameter.name.eq_ignore_ascii_case(given));
                    parameter.ok_or_else(|| {
                        error!(8145, "@{given} is not a parameter for procedure {name}.")
                    })?
                }
                None => parameters.get(at).ok_or_else(|| {
                    error!(
                        8144,
                        "Procedure or function {name} has too many arguments specified."
                    )
                })?,
            };
            values.insert(
                parameter.name.clone(),
                convert::assign(argument.value.clone(), argument.ty, parameter.ty)?,
            );
        }
        if let Some(missing) = parameters
            .iter()
            .find(|parameter| !parameter.nullable && !values.contains_key(&parameter.name))
        {
            bail!(
                201,
                "Procedure or function '{name}' expects parameter '@{}', which was not supplied.",
                missing.name
            );
        }
        values.retain(|_, value| !value.is_null());
        (self.run)(session, &Arguments(values))
    }
}

/// The context of a procedure that needs CDC to be on.
pub fn with_capture(session: &mut Session) -> Result<Rc<Context>> {
    let context = session.context()?;
    if context.catalog().time_mapping.is_none() {
        bail!(
            22901,
            "The database '{}' is not enabled for Change Data Capture.",
            context.database.name
        );
    }
    Ok(context)
}

/// The same, for one that only the database's owners may run.
pub fn as_owner(session: &mut Session) -> Result<Rc<Context>> {
    if !session.context()?.rights.is_owner() {
        bail!(
            22904,
            "Caller is not authorized to initiate the requested action. DBO privileges are required."
        );
    }
    with_capture(session)
}

pub fn instance<'a>(context: &'a Context, name: &str) -> Result<&'a Arc<Instance>> {
    let instance = context.catalog().instance(name);
    instance.ok_or_else(|| {
        error!(
            22960,
            "Change data capture instance '{name}' has not been enabled for the source table."
        )
    })
}
