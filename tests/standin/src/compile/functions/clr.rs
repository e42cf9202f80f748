//! The members of hierarchyid, geometry and geography.

use crate::compile::{Compiler, Typed};
use crate::error::Result;
use crate::types::convert::{self, Conversion};
use crate::types::spatial::Shape;
use crate::types::{Payload, Size, Type, Value};

impl Compiler<'_> {
    /// `type::Method(...)`
    pub(super) fn constructor(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let Some((ty, method)) = name.split_once("::") else {
            return Ok(None);
        };
        let (ty, text) = (
            Type::declared(ty, 1, self.context.collation())?,
            Type::nvarchar_max(self.context.collation()),
        );
        let value = match (method, arguments) {
            ("PARSE", [_]) => self.call(arguments, &[text], ty, move |values| {
                convert::convert(values[0].clone(), text, ty, Conversion::Implicit)
            }),
            ("GETROOT", []) if ty == Type::HierarchyId => Ok(Typed::constant(Vec::new(), ty)),
            _ if ty == Type::HierarchyId => return Ok(None),
            ("STGEOMFROMTEXT", [_, _]) => {
                self.call(arguments, &[text, Type::Int], ty, move |values| {
                    convert::shape_from_text(values[0].str(), values[1].int() as i32, ty)
                })
            }
            ("STGEOMFROMWKB", [_, _]) => self.call(
                arguments,
                &[Type::Binary(Size::Max), Type::Int],
                ty,
                move |values| match Shape::from_wkb(values[0].bytes(), values[1].int() as i32) {
                    Some(shape) => Ok(shape.serialize(ty == Type::Geography).into()),
                    None => {
                        unsupported!("WKB that is no little-endian point, line string or polygon")
                    }
                },
            ),
            ("POINT", [_, _, _]) => self.call(
                arguments,
                &[Type::Float, Type::Float, Type::Int],
                ty,
                move |values| {
                    // geography takes the latitude first.
                    let x = usize::from(ty == Type::Geography);
                    convert::shape_from_text(
                        &format!("POINT ({} {})", values[x].real(), values[1 - x].real()),
                        values[2].int() as i32,
                        ty,
                    )
                },
            ),
            _ => return Ok(None),
        };
        value.map(Some)
    }

    /// A property, or a method with its empty parentheses. These names are case-sensitive.
    pub(in crate::compile) fn member(&mut self, owner: Typed, name: &str) -> Result<Typed> {
        let (ty, text, bytes) = (
            owner.ty,
            Type::nvarchar_max(self.context.collation()),
            Type::Binary(Size::Max),
        );
        let (result, read): (_, fn(Shape) -> Value) = match (ty, name) {
            (Type::HierarchyId, "ToString()") => {
                return self.convert(owner, self.long_text(), Conversion::Explicit(None));
            }
            (Type::Geometry | Type::Geography, _) => match name {
                "STSrid" => (Type::Int, |shape| shape.srid.into()),
                "STAsBinary()" => (bytes, |shape| shape.to_wkb(false).into()),
                "AsBinaryZM()" => (bytes, |shape| shape.to_wkb(true).into()),
                "STAsText()" => (text, |shape| shape.to_text(false).into()),
                "AsTextZM()" | "ToString()" => (text, |shape| shape.to_text(true).into()),
                _ => unsupported!("{name} of {}", ty.name()),
            },
            (Type::HierarchyId, _) => unsupported!("{name} of hierarchyid"),
            _ => bail!(258, "Cannot call methods on {}.", ty.name()),
        };
        Ok(self.apply(&[owner], result, move |values| {
            convert::shape(&values[0], ty).map(read)
        }))
    }
}
