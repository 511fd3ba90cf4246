//! Holds the order of each crate's modules.
//!
//! A crate's root file declares its modules in groups, with a blank line between two groups. A module
//! may use only the modules of earlier groups. It may not use an item of the root file either, because
//! the root file depends on every module.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The number of each module's group.
fn layers(root_file: &str) -> BTreeMap<&str, usize> {
    let mut layers = BTreeMap::new();
    for (number, group) in root_file.split("\n\n").enumerate() {
        let declared = group.lines().filter_map(|line| {
            line.strip_prefix("pub ").unwrap_or(line).strip_prefix("mod ")?.strip_suffix(';')
        });
        layers.extend(declared.map(|name| (name, number)));
    }
    layers
}

/// The names in the crate's root that `code` refers to. `depth` is how many `super`s lead there.
fn names_in_root(code: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<_> = code.into_iter().collect();
    let is = |at: usize, text: &str| tokens.get(at).is_some_and(|token| token.to_string() == text);
    let is_prefix = |at: usize, word: &str| is(at, word) && is(at + 1, ":") && is(at + 2, ":");
    let (mut names, mut at) = (Vec::new(), 0);
    while let Some(token) = tokens.get(at) {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is(at - 2, "mod");
            names.extend(names_in_root(group.stream(), depth + usize::from(is_module)));
            at += 1;
            continue;
        }
        let supers = (0..).take_while(|n| is_prefix(at + 3 * n, "super")).count();
        let steps = if is_prefix(at, "crate") { 1 } else { supers };
        if is_prefix(at, "crate") || supers == depth {
            names.extend(first_names(&tokens[at + 3 * steps]));
        }
        at += (3 * steps).max(1);
    }
    names
}

/// `a` for `a`, and `a` and `c` for `{a::b, c}`.
fn first_names(token: &TokenTree) -> Vec<String> {
    match token {
        TokenTree::Group(list) if list.delimiter() == Delimiter::Brace => {
            let tokens: Vec<_> = list.stream().into_iter().map(|token| token.to_string()).collect();
            tokens.split(|token| token == ",").filter_map(|path| path.first().cloned()).collect()
        }
        name => vec![name.to_string()],
    }
}

/// What is wrong with one file. `path` is relative to the crate's `src`.
fn violations(root_file: &str, path: &Path, code: &str) -> Vec<String> {
    let layers = layers(root_file);
    let module = path.with_extension("");
    let module: Vec<_> = module.iter().filter(|&name| name != "mod").collect();
    let own = module[0].to_str().unwrap();
    let mut used = names_in_root(code.parse().unwrap(), module.len());
    used.retain(|name| name != own && layers.get(&**name).is_none_or(|&n| n >= layers[own]));
    used.iter().map(|name| format!("{} uses crate::{name}", path.display())).collect()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

fn source_folders() -> Vec<PathBuf> {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crates = fs::read_dir(project.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    crates.chain([project.into()]).map(|folder| folder.join("src")).collect()
}

#[test]
fn every_module_uses_only_the_layers_below_it() {
    let mut found = Vec::new();
    for src in source_folders() {
        let root =
            ["lib.rs", "main.rs"].map(|name| src.join(name)).into_iter().find(|f| f.exists());
        let root = root.unwrap();
        let root_file = fs::read_to_string(&root).unwrap();
        for file in rust_files(&src).into_iter().filter(|file| *file != root) {
            let (path, code) =
                (file.strip_prefix(&src).unwrap(), fs::read_to_string(&file).unwrap());
            let wrong = violations(&root_file, path, &code);
            found.extend(wrong.into_iter().map(|what| format!("{}/{what}", src.display())));
        }
    }
    assert!(found.is_empty(), "these imports do not point down:\n{}", found.join("\n"));
}

#[test]
fn every_module_opens_by_saying_what_it_is_for() {
    let mut bare: Vec<_> = source_folders().iter().flat_map(|src| rust_files(src)).collect();
    bare.retain(|file| !fs::read_to_string(file).unwrap().starts_with("//! "));
    assert!(bare.is_empty(), "these files lack a `//!` comment: {bare:#?}");
}

#[test]
fn an_import_that_does_not_point_down_is_found_however_it_is_written() {
    let root_file = "mod low;\n\nmod own;\npub mod beside;\n\nmod high;\n\npub struct Root;";
    for (path, code, wrong) in [
        ("own.rs", "use crate::low::A; use crate::own::B; pub(crate) struct C;", None),
        ("own.rs", "/// See [`crate::high`].\nconst A: &str = \"crate::high\";", None),
        ("own.rs", "mod tests { use super::*; }", None),
        ("own/inner.rs", "use super::high;", None),
        ("own.rs", "use crate::high::A;", Some("high")),
        ("own.rs", "use crate::beside;", Some("beside")),
        ("own.rs", "use crate::Root;", Some("Root")),
        ("own.rs", "use crate::{low::{high, A}, high::B};", Some("high")),
        ("own.rs", "fn f() { run!(crate::high::g()) }", Some("high")),
        ("own/mod.rs", "use super::high;", Some("high")),
        ("own/inner.rs", "use super::super::high;", Some("high")),
        ("own.rs", "mod tests { use super::super::*; }", Some("*")),
    ] {
        let expected = Vec::from_iter(wrong.map(|name| format!("{path} uses crate::{name}")));
        assert_eq!(violations(root_file, path.as_ref(), code), expected, "{code}");
    }
}
