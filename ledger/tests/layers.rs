//! Imports run one way, in the order that docs/architecture.md gives.
#![allow(clippy::disallowed_methods)]

use std::path::{Path, PathBuf};

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|ending| ending == "rs").then(|| path.into())),
    }
}

/// Those of a crate's modules that import a later one.
fn wrong_imports(folder: &str, order: &str) -> Vec<String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder).join("src");
    let order: Vec<&str> = order.split_whitespace().collect();
    let mut wrong = Vec::new();
    for file in files(&source) {
        let own = file.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if own == "lib" || own == "main" {
            continue;
        }
        let place = order.iter().position(|name| *name == own).unwrap_or_else(|| panic!("{own} has no place"));
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            let names = path.strip_prefix('{').map_or(vec![path], |list| list.split(", ").collect());
            let modules =
                names.into_iter().filter_map(|name| name.split(|c: char| c != '_' && !c.is_alphabetic()).next());
            let later = modules.filter(|module| order[place + 1..].contains(module));
            wrong.extend(later.map(|module| format!("{} imports {module}", file.display())));
        }
    }
    wrong
}

#[test]
fn no_module_imports_a_later_one() {
    let ledger = "model access topology answer samples collect measure attribute flows balance routing diagnose summary leases clocks query usage findings daily_report";
    let server = "failure fetching config store answers render notify state pipeline query ingest jobs api server import doctor cli";
    assert_eq!([wrong_imports("ledger", ledger), wrong_imports("reconciler", server)].concat(), [""; 0]);
    assert!(!wrong_imports("ledger", &ledger.split(' ').rev().collect::<Vec<_>>().join(" ")).is_empty());
}
