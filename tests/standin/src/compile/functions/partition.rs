//! `$PARTITION`.

use crate::compile::{Compiler, Typed};
use crate::context::invalid_object;
use crate::error::Result;
use crate::types::{Payload, Type};

impl Compiler<'_> {
    pub(super) fn partition_number(&mut self, name: &str, arguments: &[Typed]) -> Result<Typed> {
        let context = self.context.clone();
        let mut functions = context.catalog().partitions.functions.iter();
        let function = functions
            .find(|function| context.collation().same_name(&function.name, name))
            .ok_or_else(|| invalid_object(name))?;
        let [argument] = arguments else {
            bail!(174, "The {name} function requires 1 argument(s).");
        };
        let value = self.coerce(argument.clone(), function.ty)?;
        let number = match value.as_constant() {
            Some(value) => Typed::constant(
                function.number_of((!value.is_null()).then(|| value.int())),
                Type::Int,
            ),
            None => Typed::sql(function.number_in_sql(&value.to_string()), Type::Int),
        };
        Ok(number.labelled_like(arguments))
    }
}
