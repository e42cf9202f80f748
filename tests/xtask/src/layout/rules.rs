//! The two rules of the layout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};

use super::modules::{Crate, Segments};

/// For each importing and imported module: for each pair of their files, the names imported.
type Graph<'a> = BTreeMap<(&'a [String], &'a [String]), BTreeMap<String, BTreeSet<String>>>;

/// Describes each violation in the crates whose roots are in `folder`.
pub fn violations(folder: &Path) -> Result<Vec<String>> {
    let mut roots = vec![folder.join("lib.rs"), folder.join("main.rs")];
    roots.retain(|root| root.exists());
    ensure!(
        !roots.is_empty(),
        "{} has no lib.rs or main.rs",
        folder.display()
    );
    let mut found = Vec::new();
    for root in roots {
        let source = Crate::read(&root)?;
        found.extend(cycles(&source));
        found.extend(spread_types(&source));
    }
    Ok(found)
}

/// Finds the cycles among each module's own file and its children, where a child stands for all
/// the files under it. A cycle of files is found too, in the lowest module that holds them all.
fn cycles(source: &Crate) -> Vec<String> {
    let mut found = Vec::new();
    for graph in graphs(source).values() {
        let reaches = |from, to| reachable(graph, from).contains(to);
        let mut cycles = BTreeMap::<BTreeSet<_>, String>::new();
        for (&(from, to), imports) in graph {
            if !reaches(to, from) {
                continue;
            }
            let mut members = reachable(graph, from);
            members.retain(|member| reaches(member, from));
            let lines = cycles.entry(members).or_default();
            for (files, names) in imports {
                *lines += &format!("\n  {files}: {}", listed(names));
            }
        }
        for (members, lines) in cycles {
            let names = members.iter().map(|id| module_name(id));
            found.push(format!("import cycle among {}{lines}", listed(names)));
        }
    }
    found
}

/// Each import goes in the graph of the lowest module that holds both of its files.
fn graphs(source: &Crate) -> BTreeMap<&[String], Graph<'_>> {
    let mut graphs = BTreeMap::<_, Graph>::new();
    for (id, module) in &source.modules {
        for definition in module.paths.iter().filter_map(|it| source.resolve(id, it)) {
            let imported = &source.modules[&definition.module];
            let (from, to) = (&module.file_module, &imported.file_module);
            if from == to {
                continue;
            }
            let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            let edge = [from, to].map(|id| &id[..id.len().min(shared + 1)]);
            let files = format!("{} -> {}", module.file.display(), imported.file.display());
            let graph = graphs.entry(&from[..shared]).or_default();
            let names = graph.entry(edge.into()).or_default().entry(files);
            names
                .or_default()
                .insert(definition.item.unwrap_or("self".into()));
        }
    }
    graphs
}

fn reachable<'a>(graph: &Graph<'a>, start: &'a [String]) -> BTreeSet<&'a [String]> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(next) = pending.pop() {
        if reached.insert(next) {
            pending.extend(
                graph
                    .keys()
                    .filter(|edge| edge.0 == next)
                    .map(|edge| edge.1),
            );
        }
    }
    reached
}

/// Finds the types that have an inherent `impl` block outside the file that defines them.
fn spread_types(source: &Crate) -> Vec<String> {
    let mut spread = BTreeMap::<(Segments, String), BTreeSet<_>>::new();
    for (id, module) in &source.modules {
        for definition in module.impls.iter().filter_map(|it| source.resolve(id, it)) {
            if source.modules[&definition.module].file != module.file {
                let key = (definition.module, definition.item.unwrap_or_default());
                spread.entry(key).or_default().insert(&module.file);
            }
        }
    }
    let mut found = Vec::new();
    for ((id, name), files) in spread {
        let home = source.modules[&id].file.display();
        let others = listed(files.iter().map(|file| file.display()));
        found.push(format!(
            "{name} is defined in {home}, but has methods in {others}"
        ));
    }
    found
}

fn module_name(id: &[String]) -> String {
    match id {
        [] => "crate".to_owned(),
        _ => id.join("::"),
    }
}

fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}
