//! Reads a crate's modules from their source, and finds the module that defines what a path names.
//!
//! Macros are not expanded, so an item that a macro defines is not found. Paths in the arguments
//! and bodies of macros are read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, Type, UseTree, Visibility};

/// The segments of a Rust path. A module is known by its segments after `crate`.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The module that is the whole of `file`. It is this one, unless this one is inline.
    pub file_module: Segments,
    /// The paths in the code and in private `use` lines.
    pub paths: BTreeSet<Segments>,
    /// The type of each inherent `impl` block.
    pub impls: Vec<Segments>,
    items: BTreeSet<String>,
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
}

/// An item of a module, or the module itself.
pub struct Definition {
    pub module: Segments,
    pub item: Option<String>,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<Segments, Module>,
}

impl Crate {
    /// Reads `root`, which is a `lib.rs` or a `main.rs`, and every module under it.
    pub fn read(root: &Path) -> Result<Self> {
        let mut read = Self::default();
        read.add_file(root, &root.with_file_name(""), &[])?;
        Ok(read)
    }

    fn add_file(&mut self, file: &Path, folder: &Path, id: &[String]) -> Result<()> {
        let parse = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?);
        let syntax = parse().with_context(|| format!("cannot read {}", file.display()))?;
        self.add(&syntax.items, (file, id), folder, id)
    }

    /// Adds the module `id`, whose children's files are in `folder`.
    fn add(
        &mut self,
        items: &[Item],
        (file, file_module): (&Path, &[String]),
        folder: &Path,
        id: &[String],
    ) -> Result<()> {
        let mut module = Module {
            file: file.to_owned(),
            file_module: file_module.to_vec(),
            ..Module::default()
        };
        for item in items {
            match item {
                Item::Mod(child) if is_left_out(&child.attrs) => {}
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let (id, folder) = (joined(id, &name), folder.join(&name));
                    let single_file = folder.with_extension("rs");
                    match &child.content {
                        Some((_, items)) => self.add(items, (file, file_module), &folder, &id)?,
                        None if single_file.exists() => {
                            self.add_file(&single_file, &folder, &id)?
                        }
                        None => self.add_file(&folder.join("mod.rs"), &folder, &id)?,
                    }
                }
                _ => module.visit_item(item),
            }
        }
        self.modules.insert(id.to_vec(), module);
        Ok(())
    }

    /// What `path` names when it is written in the module `from`, if this crate defines it.
    pub fn resolve(&self, from: &[String], path: &[String]) -> Option<Definition> {
        self.follow(from, path, &mut Vec::new())
    }

    /// `open` holds the names that are being looked up, because imports can lead back to them.
    fn follow(
        &self,
        from: &[String],
        path: &[String],
        open: &mut Vec<Segments>,
    ) -> Option<Definition> {
        let mut module = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => drop(module.pop()),
                _ => {
                    // A function may have the name of a module, but only at the end of a path.
                    let child = joined(&module, name);
                    let is_child = self.modules.contains_key(&child);
                    let found = (!is_child || index + 1 == path.len())
                        .then(|| self.look_up(&module, name, open));
                    module = match found.flatten() {
                        Some(found) if found.item.is_some() => return Some(found),
                        Some(found) => found.module,
                        None if is_child => child,
                        None => return None,
                    };
                }
            }
        }
        Some(Definition { module, item: None })
    }

    fn look_up(&self, id: &[String], name: &str, open: &mut Vec<Segments>) -> Option<Definition> {
        let module = &self.modules[id];
        if module.items.contains(name) {
            return Some(Definition {
                module: id.to_vec(),
                item: Some(name.to_owned()),
            });
        }
        if open.contains(&joined(id, name)) {
            return None;
        }
        open.push(joined(id, name));
        let found = match module.imports.get(name) {
            Some(path) => self.follow(id, path, open),
            None => module.globs.iter().find_map(|glob| {
                let source = self.follow(id, glob, open)?;
                let is_module = source.item.is_none();
                is_module.then(|| self.follow(&source.module, &[name.to_owned()], open))?
            }),
        };
        open.pop();
        found
    }
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_reexport: bool) {
        let (path, name) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&joined(prefix, &path.ident), &path.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree, is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => return self.globs.push(joined(prefix, "self")),
            UseTree::Name(name) if name.ident == "self" => {
                (joined(prefix, "self"), prefix.last().cloned())
            }
            UseTree::Name(name) => (joined(prefix, &name.ident), Some(name.ident.to_string())),
            UseTree::Rename(name) => (joined(prefix, &name.ident), Some(name.rename.to_string())),
        };
        if !is_reexport {
            self.paths.insert(path.clone());
        }
        self.imports.extend(name.map(|name| (name, path)));
    }

    /// Adds each `a::b::c` in the tokens of a macro or an attribute, which syn does not parse.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut in_separator) = (Segments::new(), false);
        for token in tokens {
            match token {
                TokenTree::Ident(name) if in_separator || path.is_empty() => {
                    path.push(name.to_string());
                    in_separator = false;
                }
                TokenTree::Punct(mark)
                    if mark.as_char() == ':'
                        && (in_separator || mark.spacing() == Spacing::Joint) =>
                {
                    in_separator = true;
                }
                other => {
                    self.add_path(std::mem::take(&mut path));
                    in_separator = false;
                    match other {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.add_path(path);
    }

    fn add_path(&mut self, path: Segments) {
        // One word in lower case is most often a variable or a field, whatever else has its name.
        match path.as_slice() {
            [] => {}
            [word] if word.starts_with(char::is_lowercase) => {}
            _ => drop(self.paths.insert(path)),
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return,
        };
        if !is_left_out(attributes) {
            self.items.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let (None, Type::Path(named)) = (&item.trait_, &*item.self_ty) {
            self.impls.push(segments(&named.path));
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_left_out(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func {
            self.paths.insert(segments(&function.path));
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }

    /// The path in `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

/// Whether the item is compiled only for tests or for documentation.
fn is_left_out(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|it| it == "test" || it == "doc")
    })
}

fn segments(path: &syn::Path) -> Segments {
    let names = path.segments.iter();
    names.map(|segment| segment.ident.to_string()).collect()
}

fn joined(prefix: &[String], name: impl ToString) -> Segments {
    [prefix, &[name.to_string()]].concat()
}
