//! The names that the loader chooses for tables and columns.
//!
//! Invariant: a chosen name depends only on the source's name and on the names that are taken, so
//! a target that is created again gets the same ones.

use heck::ToSnakeCase;
use rowtide_core::{Error, Result, TableName};

use crate::server::Dialect;

/// The control table is in each target's database schema, so that a backup of that schema has both
/// the rows and their offsets.
pub const LOADS_TABLE: &str = "rowtide_loads";
/// It is in the target's schema, and exists only once a repair has been asked for.
pub const REPAIRS_TABLE: &str = "rowtide_repairs";

pub fn check_target_name(dialect: &dyn Dialect, target: &TableName) -> Result<()> {
    dialect.check_name(&target.schema)?;
    dialect.check_name(&target.table)?;
    match [LOADS_TABLE, REPAIRS_TABLE].contains(&&*target.table.to_lowercase()) {
        false => Ok(()),
        true => Err(Error::permanent(
            "that is a control table. Choose another target",
        )),
    }
}

pub fn styled(name: &str, snake_case: bool) -> String {
    let snake = snake_case.then(|| name.to_snake_case());
    (snake.filter(|snake| !snake.is_empty())).unwrap_or_else(|| name.to_owned())
}

/// The name itself if the server can hold it, and otherwise its start with a checksum.
pub fn legal(dialect: &dyn Dialect, name: &str) -> String {
    match dialect.check_name(name) {
        Ok(()) => name.to_owned(),
        Err(_) => with_checksum(dialect, name, name),
    }
}

pub fn of_column(dialect: &dyn Dialect, source: &str, snake_case: bool) -> String {
    let name = styled(source, snake_case);
    match dialect.is_reserved(&name) {
        true => name + "_",
        false => legal(dialect, &name),
    }
}

/// A name for the column `source` that is not taken. It is `name` if that is free.
pub fn distinct(
    dialect: &dyn Dialect,
    mut name: String,
    source: &str,
    is_taken: impl Fn(&str) -> bool,
) -> String {
    let (stem, mut salt) = (name.clone(), source.to_owned());
    while is_taken(&name) {
        name = with_checksum(dialect, &stem, &salt);
        salt.push('_');
    }
    name
}

fn with_checksum(dialect: &dyn Dialect, stem: &str, of: &str) -> String {
    let (mut stem, checksum) = (stem.replace('\0', "_"), crc32fast::hash(of.as_bytes()));
    loop {
        let name = format!("{stem}_{checksum:08x}");
        if dialect.check_name(&name).is_ok() || stem.pop().is_none() {
            return name;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::PostgresDialect;

    #[test]
    fn chosen_names_never_change() {
        let name = |source: &str, snake_case| of_column(&PostgresDialect, source, snake_case);
        assert_eq!(name("xmin", false), "xmin_");
        assert_eq!(name("XMin", false), "XMin");
        assert_eq!(name("BusinessEntityID", true), "business_entity_id");
        assert_eq!(name("Unit Price", true), "unit_price");
        assert_eq!(name("%", true), "%");
        assert_eq!(name(&"é".repeat(40), false), "é".repeat(27) + "_533a13ce");
        let taken = |name: &str| name == "a_b";
        assert_eq!(
            distinct(&PostgresDialect, "a_b".into(), "aB", taken),
            "a_b_a5ed68a5"
        );
    }
}
