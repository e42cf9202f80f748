//! Aggregates and ranking functions.

use sqlparser::ast::{
    DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentList, WindowType,
};

use super::order::{order_by, sort_key};
use super::source::plain_arguments;
use super::{Compiler, Typed};
use crate::error::Result;
use crate::storage::layout::joined;
use crate::types::Type;

impl Compiler<'_> {
    /// `None` if `name` is some other kind of function.
    pub(super) fn aggregate(
        &mut self,
        name: &str,
        arguments: &FunctionArgumentList,
        over: Option<&WindowType>,
    ) -> Result<Option<Typed>> {
        let window = over.map(|window| self.window(window)).transpose()?;
        let window = match (name, window) {
            ("ROW_NUMBER" | "RANK" | "DENSE_RANK", Some(window)) => {
                return Ok(Some(Typed::sql(format!("{name}() {window}"), Type::BigInt)));
            }
            ("COUNT" | "COUNT_BIG" | "MIN" | "MAX" | "SUM", window) => window.unwrap_or_default(),
            (_, Some(_)) => unsupported!("{name} with OVER"),
            (_, None) => return Ok(None),
        };
        let Some(outside) = self.scopes.last().map(|scope| scope.ungrouped.clone()) else {
            bail!(147, "An aggregate may not appear outside a query.");
        };
        let value = match &arguments.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name.starts_with("COUNT") => {
                Typed::constant(1, Type::Int)
            }
            [_] => self.scalar(plain_arguments(&arguments.args)?[0])?,
            _ => bail!(174, "The {name} function requires 1 argument(s)."),
        };
        if over.is_none() {
            self.scope().ungrouped = outside;
            let extreme = matches!(name, "MIN" | "MAX").then(|| sort_key(&value, name == "MAX"));
            self.scope().aggregates.push(extreme.transpose()?);
        }
        let is_distinct = arguments.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let operand = if is_distinct {
            format!("DISTINCT {}", value.comparable()?)
        } else {
            value.to_string()
        };
        let call = |function: &str, ty| Typed {
            is_masked: value.is_masked,
            ..Typed::sql(format!("{function}({operand}) {window}"), ty)
        };
        Ok(Some(match (name, value.ty) {
            ("COUNT", _) => call("count", Type::Int),
            ("COUNT_BIG", _) => call("count", Type::BigInt),
            ("MIN" | "MAX", ty) if ty != Type::Bit && ty != Type::Null => Typed {
                nullable: true,
                ..value.moved(format!("{name}({}) {window}", value.comparable()?))
            },
            ("SUM", Type::TinyInt | Type::SmallInt | Type::Int) => {
                self.coerce(call("sum", Type::BigInt), Type::Int)?
            }
            ("SUM", Type::BigInt) => call("sum", Type::BigInt),
            ("SUM", Type::SmallMoney | Type::Money) => call("sum", Type::Money),
            ("SUM", Type::Real | Type::Float) => call("sum", Type::Float),
            ("SUM", Type::Decimal { scale, numeric, .. }) => call(
                "decimal_sum",
                Type::Decimal {
                    precision: 38,
                    scale,
                    numeric,
                },
            ),
            (_, ty) => bail!(
                8117,
                "Operand data type {} is invalid for {} operator.",
                ty.name(),
                name.to_lowercase()
            ),
        }))
    }

    fn window(&mut self, window: &WindowType) -> Result<String> {
        let window = match window {
            WindowType::WindowSpec(window) if window.window_frame.is_none() => window,
            _ => unsupported!("the window {window}"),
        };
        if let Some(scope) = self.scopes.last_mut() {
            scope.has_window = true;
        }
        let keys = self
            .scalars(&window.partition_by)?
            .iter()
            .map(Typed::comparable)
            .collect::<Result<Vec<_>>>()?;
        let partition = if keys.is_empty() {
            String::new()
        } else {
            format!("PARTITION BY {}", joined(keys))
        };
        Ok(format!(
            "OVER ({partition} {})",
            order_by(&self.sort_keys(&window.order_by, &[])?)
        ))
    }
}
