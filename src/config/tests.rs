//! Checks that `docs/configuration.md` lists exactly the keys that the config takes.

use std::collections::BTreeSet;

use super::Config;

const REFERENCE: &str = include_str!("../../docs/configuration.md");

fn in_backticks(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn join(section: &str, key: &str) -> String {
    format!("{section}.{key}").trim_start_matches('.').into()
}

/// Returns the keys under a header, from serde's error for an unknown key, or `None` if the header
/// names no section. `parents` holds the headers above it.
fn keys_under(parents: &str, header: &str) -> Option<Vec<String>> {
    let error = toml::from_str::<Config>(&format!("{parents}\n{header}\nwrong = 0")).err()?;
    let expected = error.message().strip_prefix("unknown field `wrong`")?;
    Some(in_backticks(expected).map(String::from).collect())
}

fn collect_keys(headers: &str, section: &str, keys: Vec<String>, all: &mut BTreeSet<String>) {
    for key in keys {
        let path = join(section, &key);
        let forms = [format!("[{path}]"), format!("[[{path}]]")];
        match forms
            .iter()
            .find_map(|header| Some((header, keys_under(headers, header)?)))
        {
            Some((header, keys)) => collect_keys(&format!("{headers}\n{header}"), &path, keys, all),
            None => drop(all.insert(path)),
        }
    }
}

#[test]
fn the_reference_lists_exactly_the_keys() {
    let mut real = BTreeSet::new();
    collect_keys("", "", keys_under("", "").unwrap(), &mut real);

    let (mut section, mut is_of_keys, mut listed) = ("", false, BTreeSet::new());
    for line in REFERENCE.lines() {
        if line.starts_with("## ") {
            section = in_backticks(line)
                .next()
                .unwrap_or("")
                .trim_matches(['[', ']']);
        }
        is_of_keys = line.starts_with("| Key |") || (is_of_keys && line.starts_with('|'));
        if let Some(cell) = line.split('|').nth(1).filter(|_| is_of_keys) {
            listed.extend(in_backticks(cell).map(|key| join(section, key)));
        }
    }

    assert!(real.contains("tables.mode"), "{real:?}");
    let odd: Vec<_> = real.symmetric_difference(&listed).collect();
    assert!(
        odd.is_empty(),
        "docs/configuration.md lacks or invents {odd:?}"
    );
}
