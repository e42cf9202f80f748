//! One table's open DDL holds up no other table.
