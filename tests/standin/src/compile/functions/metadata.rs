//! Functions that look things up in the catalog.

use std::sync::Arc;

use crate::catalog::security::Securable;
use crate::catalog::{Object, Table};
use crate::compile::{Compiler, Typed};
use crate::context::Context;
use crate::error::Result;
use crate::syntax::ast::VIEW_SERVER_STATE;
use crate::syntax::name_in_string;
use crate::types::{Collation, IntoValue, Payload, Type, Value, variant};
use crate::views;

impl Compiler<'_> {
    /// A function whose result depends on the statement's context.
    pub(super) fn look_up<T: IntoValue + 'static>(
        &mut self,
        arguments: &[Typed],
        parameters: &[Type],
        ty: Type,
        find: fn(&Context, &[Value]) -> T,
    ) -> Result<Typed> {
        let context = self.context.clone();
        self.call(arguments, parameters, ty, move |values| {
            Ok(find(&context, values).into_value())
        })
    }

    pub(super) fn metadata_function(
        &mut self,
        name: &str,
        arguments: &[Typed],
    ) -> Result<Option<Typed>> {
        let (sysname, text, int) = (self.sysname(), self.long_text(), Type::Int);
        let found = match (name, arguments) {
            ("DB_ID", []) => Ok(Typed::constant(self.context.database.id, Type::SmallInt)),
            ("DB_NAME", []) => Ok(Typed::constant(&self.context.database.name, sysname)),
            ("DB_ID", [_]) => {
                self.look_up(arguments, &[text], Type::SmallInt, |context, values| {
                    context
                        .server
                        .database(values[0].str())
                        .ok()
                        .map(|database| database.id)
                })
            }
            ("DB_NAME", [_]) => self.look_up(arguments, &[int], sysname, |context, values| {
                context
                    .server
                    .databases
                    .lock()
                    .iter()
                    .find(|database| i64::from(database.id) == values[0].int())
                    .map(|database| database.name.clone())
            }),
            ("OBJECT_ID", [_] | [_, _]) => self.look_up(arguments, &[text; 2], int, object_id),
            ("OBJECT_NAME", [_]) => self.look_up(arguments, &[int], sysname, |context, values| {
                visible_table(context, &values[0]).map(|table| table.name.clone())
            }),
            ("OBJECT_SCHEMA_NAME", [_]) => {
                self.look_up(arguments, &[int], sysname, |context, values| {
                    visible_table(context, &values[0])
                        .map(|table| context.schema_name(table).to_owned())
                })
            }
            ("OBJECT_NAME" | "OBJECT_SCHEMA_NAME", [_, database]) => {
                let here = Value::from(self.context.database.id);
                if self.evaluate(database.clone(), int)? != here {
                    unsupported!("{name} in another database");
                }
                return self.metadata_function(name, &arguments[..1]);
            }
            ("SCHEMA_ID", [_]) => self.look_up(arguments, &[text], int, |context, values| {
                context.catalog().schema_id(values[0].str())
            }),
            ("SCHEMA_NAME", [_]) => self.look_up(arguments, &[int], sysname, |context, values| {
                context
                    .catalog()
                    .schemas
                    .get(&(values[0].int() as i32))
                    .cloned()
            }),
            ("TYPE_NAME", [_]) => self.look_up(arguments, &[int], sysname, |context, values| {
                views::type_name(context.catalog(), values[0].int())
            }),
            ("COLUMNPROPERTY", [_, _, _]) => {
                self.look_up(arguments, &[int, text, text], int, column_property)
            }
            ("SERVERPROPERTY", [_]) => {
                self.look_up(arguments, &[text], Type::Variant, |_, values| {
                    server_property(values[0].str())
                })
            }
            ("DATABASEPROPERTYEX", [_, _]) => {
                self.look_up(arguments, &[text; 2], Type::Variant, database_property)
            }
            ("IS_MEMBER" | "IS_ROLEMEMBER", [_]) => {
                self.look_up(arguments, &[text], int, |context, values| {
                    context
                        .catalog()
                        .security
                        .principal(values[0].str())
                        .map(|role| context.rights.is_member(&role.name))
                })
            }
            ("IS_SRVROLEMEMBER", [_]) => {
                self.look_up(arguments, &[text], int, |context, values| {
                    values[0]
                        .str()
                        .eq_ignore_ascii_case("sysadmin")
                        .then_some(context.rights.is_sysadmin)
                })
            }
            ("HAS_PERMS_BY_NAME", [_, _, _]) => {
                let arguments = arguments
                    .iter()
                    .map(|argument| self.coerce(argument.clone(), text))
                    .collect::<Result<Vec<_>>>()?;
                let context = self.context.clone();
                Ok(self.apply_to_nulls(&arguments, int, move |values| {
                    Ok(has_permission(&context, &values).into_value())
                }))
            }
            _ => return Ok(None),
        };
        found.map(Some)
    }
}

pub fn visible_table<'a>(context: &'a Context, id: &Value) -> Option<&'a Arc<Table>> {
    context
        .catalog()
        .tables
        .get(&(id.int() as i32))
        .filter(|table| context.rights.sees(table))
}

fn object_id(context: &Context, values: &[Value]) -> Option<i32> {
    let name = name_in_string(values[0].str())?;
    let (id, kind) = match context.catalog().find(&name) {
        // A temporary table is found only in its own database.
        _ if name.is_temporary() => (
            context
                .table(&name)
                .ok()
                .filter(|_| {
                    name.database()
                        .is_some_and(|database| database.eq_ignore_ascii_case("tempdb"))
                })?
                .id,
            "U",
        ),
        Some(function @ Object::ChangeFunction { .. }) => (function.id(), "IF"),
        _ => (
            context
                .table(&name)
                .ok()
                .filter(|table| context.rights.sees(table))?
                .id,
            "U",
        ),
    };
    values
        .get(1)
        .is_none_or(|wanted| wanted.str().trim_end().eq_ignore_ascii_case(kind))
        .then_some(id)
}

fn column_property(context: &Context, values: &[Value]) -> Option<i32> {
    let table = visible_table(context, &values[0])?;
    let column = &table.columns[table.position(values[1].str(), context.collation()).ok()?];
    match values[2].str().to_ascii_lowercase().as_str() {
        "columnid" => Some(column.id),
        "allowsnull" => Some(column.nullable.into()),
        "iscomputed" => Some(column.computed.is_some().into()),
        "isidentity" => Some(column.identity.is_some().into()),
        _ => None,
    }
}

fn text_variant(text: &str) -> Value {
    variant::wrap(&text.into_value(), Type::nvarchar(128, Collation::server()))
}

fn server_property(name: &str) -> Option<Value> {
    let number = |number: i64| variant::wrap(&number.into(), Type::Int);
    Some(match name.to_ascii_lowercase().as_str() {
        "productversion" => text_variant("17.0.1000.7"),
        "productmajorversion" => text_variant("17"),
        "productlevel" => text_variant("RTM"),
        "edition" => text_variant("Developer Edition (64-bit)"),
        "servername" | "machinename" => text_variant("standin"),
        "collation" => text_variant(Collation::server().name()),
        "engineedition" => number(3),
        "ishadrenabled" => number(0),
        _ => return None,
    })
}

fn database_property(context: &Context, values: &[Value]) -> Option<Value> {
    let database = context.server.database(values[0].str()).ok()?;
    let settings = database.settings.lock().clone();
    Some(text_variant(
        match values[1].str().to_ascii_lowercase().as_str() {
            "collation" => database.catalog().collation.name(),
            "updateability" if settings.read_only => "READ_ONLY",
            "updateability" => "READ_WRITE",
            "status" => settings.state(),
            "recovery" => settings.recovery(),
            _ => return None,
        },
    ))
}

fn has_permission(context: &Context, values: &[Value]) -> Option<bool> {
    let text = |at: usize| (!values[at].is_null()).then(|| values[at].str());
    let (permission, rights) = (text(2)?.to_ascii_uppercase(), &context.rights);
    Some(match text(1).map(str::to_ascii_uppercase).as_deref() {
        None | Some("SERVER") => {
            rights.is_sysadmin || (permission == VIEW_SERVER_STATE && rights.views_server_state)
        }
        Some("DATABASE") if permission == "VIEW DATABASE STATE" => rights.views_database_state(),
        Some("DATABASE") => rights.has(&permission, &[]),
        Some("SCHEMA") => context
            .catalog()
            .schema_id(name_in_string(text(0)?)?.object())
            .is_some_and(|id| rights.has(&permission, &[Securable::Schema(id)])),
        Some("OBJECT") => context
            .table(&name_in_string(text(0)?)?)
            .is_ok_and(|table| rights.has_on(&permission, &table)),
        Some(_) => return None,
    })
}
