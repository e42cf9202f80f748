use std::fs;

use tempfile::TempDir;

use super::rules;

/// The violations in a crate of these files, with paths that start at its root.
fn violations(files: &[(&str, &str)]) -> Vec<String> {
    let root = TempDir::new().unwrap();
    for (name, text) in files {
        let file = root.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    let prefix = format!("{}/", root.path().display());
    let found = rules::violations(root.path()).unwrap();
    found.iter().map(|it| it.replace(&prefix, "")).collect()
}

/// The violations when `a.rs` imports from `b.rs`, and `b.rs` has this code.
fn with_code_in_b(code: &str) -> Vec<String> {
    violations(&[
        ("lib.rs", "mod a; mod b; pub use a::{A as Renamed, *};"),
        ("a.rs", "use crate::b::B; pub struct A; pub fn a() {}"),
        ("b.rs", &format!("pub struct B; {code}")),
    ])
}

#[test]
fn a_clean_tree_passes() {
    let found = violations(&[
        ("lib.rs", "mod a; mod b; pub use b::B; fn f() { a::g() }"),
        ("a/mod.rs", "mod c; mod d; pub use c::g; pub use d::D;"),
        ("a/c.rs", "use super::D; pub fn g() { crate::B::new() }"),
        ("a/d.rs", "use std::fmt::fmt; pub(in crate::a) struct D;"),
        ("b.rs", "pub struct B; mod inline { impl super::B {} }"),
    ]);
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_cycle_of_two_files_is_found_however_the_path_is_written() {
    for (code, name) in [
        ("use crate::a::A;", "A"),
        ("use super::{a::{A as Other}};", "A"),
        ("use crate::Renamed;", "A"),
        ("use crate::A;", "A"),
        ("use crate::a::*; fn f() { a() }", "a"),
        ("use crate::a::{self}; fn f(_: a::A) {}", "A, self"),
        ("fn f() { use crate::a::A; }", "A"),
        ("fn f() { crate::a::a() }", "a"),
        ("fn f() { vec![Some(B { x: crate::a::A })]; }", "A"),
        ("mod inline { type T = Vec<super::super::a::A>; }", "A"),
    ] {
        let cycle = format!("import cycle among a, b\n  a.rs -> b.rs: B\n  b.rs -> a.rs: {name}");
        assert_eq!(with_code_in_b(code), [cycle], "{code}");
    }
}

#[test]
fn tests_and_reexports_are_not_imports() {
    for code in [
        "pub use crate::a::A;",
        "#[cfg(test)] use crate::a::A;",
        "#[cfg(test)] mod tests { impl crate::a::A {} }",
        "#[cfg(test)] mod in_a_file;",
        "impl B { #[cfg(test)] fn f(_: crate::a::A) {} }",
        "use crate::*; fn f(a: u8) -> u8 { a }",
    ] {
        assert_eq!(with_code_in_b(code), [""; 0], "{code}");
    }
}

#[test]
fn a_cycle_of_folders_is_found_where_the_files_have_none() {
    let found = violations(&[
        ("lib.rs", "mod a; mod b; mod c; mod outside;"),
        ("a/mod.rs", "mod high; mod low; pub use low::Low;"),
        ("a/high.rs", "use crate::b::B;"),
        ("a/low.rs", "pub struct Low;"),
        ("b.rs", "pub struct B(crate::c::C);"),
        ("c.rs", "pub struct C(crate::a::Low, crate::outside::O);"),
        ("outside.rs", "pub struct O;"),
    ]);
    let cycle = "import cycle among a, b, c
  a/high.rs -> b.rs: B
  b.rs -> c.rs: C
  c.rs -> a/low.rs: Low";
    assert_eq!(found, [cycle]);
}

#[test]
fn a_cycle_of_a_parent_and_its_child_is_found() {
    let found = violations(&[
        ("main.rs", "mod a;"),
        ("a/mod.rs", "mod b; pub use b::b; struct A; fn f() { b() }"),
        ("a/b.rs", "use super::A; pub fn b() {}"),
    ]);
    let cycle = "import cycle among a, a::b\n  a/mod.rs -> a/b.rs: b\n  a/b.rs -> a/mod.rs: A";
    assert_eq!(found, [cycle]);
}

#[test]
fn methods_outside_the_file_of_their_type_are_found() {
    let found = violations(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use a::A;"),
        ("a.rs", "pub struct A<T>(T); impl<T> A<T> {}"),
        ("b.rs", "use crate::A; impl<T> A<T> {}"),
        ("c.rs", "impl Clone for crate::A<u8> {}"),
        ("d.rs", "struct A; impl A {}"),
    ]);
    assert_eq!(found, ["A is defined in a.rs, but has methods in b.rs"]);
}
