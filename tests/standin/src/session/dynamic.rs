//! Parses the text of dynamic SQL, and binds its arguments to variables.

use std::rc::Rc;

use super::state::Session;
use crate::context::Variables;
use crate::error::Result;
use crate::syntax::ast::Statement;
use crate::syntax::{self};
use crate::tds::request::Argument;
use crate::types::{Payload, Type, Value, convert};

const MOST_ARGUMENTS: usize = 2100;
const MOST_PARSED_TEXTS: usize = 256;

/// The text of `sp_executesql`, ready to run.
pub struct Dynamic {
    pub statements: Rc<[Statement]>,
    pub variables: Variables,
    /// The variable that each argument went to, after the text and the declarations.
    pub names: Vec<String>,
}

fn unicode_text<'a>(argument: Option<&'a Argument>, parameter: &str) -> Result<Option<&'a str>> {
    match argument {
        None
        | Some(Argument {
            value: Value::Null, ..
        }) => Ok(None),
        Some(Argument {
            ty: Type::Text(text),
            value,
            ..
        }) if text.unicode => Ok(Some(value.str())),
        Some(_) => bail!(
            214,
            "Procedure expects parameter '{parameter}' of type 'ntext/nchar/nvarchar'."
        ),
    }
}

pub(super) fn prepare(
    session: &mut Session,
    arguments: &[Argument],
    is_remote: bool,
) -> Result<Dynamic> {
    if arguments.len() > MOST_ARGUMENTS {
        bail!(
            8003,
            "The incoming request has too many parameters. The server supports a maximum of {MOST_ARGUMENTS} parameters."
        );
    }
    let text = unicode_text(arguments.first(), "@statement")?.unwrap_or_default();
    let declarations = unicode_text(arguments.get(1), "@params")?;
    // A text that a batch runs is listed too, so that the judges see it, but it is no request.
    if is_remote || !session.parsed.contains_key(text) {
        session.record(text, declarations);
    }
    let (catalog, declared) = (
        session.database.catalog(),
        syntax::parameters(declarations.unwrap_or_default())?,
    );
    let (mut variables, mut names) = (Variables::new(), Vec::new());
    for (at, argument) in arguments.iter().skip(2).enumerate() {
        let is_named =
            |variable: &&syntax::ast::Variable| variable.name.eq_ignore_ascii_case(&argument.name);
        let variable = declared
            .get(at)
            .filter(|variable| argument.name.is_empty() || is_named(variable))
            .or_else(|| declared.iter().find(is_named));
        let variable = variable.ok_or_else(|| {
            error!(
                8144,
                "Procedure or function has too many arguments specified."
            )
        })?;
        let (name, ty) = (
            variable.name.to_lowercase(),
            catalog.resolve_type(&variable.declaration, 1)?,
        );
        variables.insert(
            name.clone(),
            (
                ty,
                convert::assign(argument.value.clone(), argument.ty, ty)?,
            ),
        );
        names.push(name);
    }
    if let Some(missing) = declared
        .iter()
        .find(|variable| !variables.contains_key(&variable.name.to_lowercase()))
    {
        bail!(
            8178,
            "The parameterized query expects the parameter '{}', which was not supplied.",
            missing.name
        );
    }
    Ok(Dynamic {
        statements: parse(session, text)?,
        variables,
        names,
    })
}

pub(super) fn parse(session: &mut Session, text: &str) -> Result<Rc<[Statement]>> {
    if let Some(statements) = session.parsed.get(text) {
        return Ok(statements.clone());
    }
    if session.parsed.len() == MOST_PARSED_TEXTS {
        session.parsed.clear();
    }
    let statements: Rc<[Statement]> = syntax::batch(text)?.into();
    session.parsed.insert(text.into(), statements.clone());
    Ok(statements)
}
