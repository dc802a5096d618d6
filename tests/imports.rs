//! Imports point down the tables in `docs/architecture.md`, so no two parts of `src` depend on each other.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

type Module = Vec<String>;

/// The modules in each row of the tables that name paths in `src`, top row first. A row's modules are equals, which
/// import those after them in the row, never those before.
fn order() -> Vec<Module> {
    let rows = include_str!("../docs/architecture.md").lines().filter(|line| line.starts_with("| `src/"));
    let paths = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    paths.filter_map(|path| path.strip_prefix("src/")).map(|path| module(Path::new(path))).collect()
}

fn module(path: &Path) -> Module {
    let path = path.with_extension("");
    path.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect()
}

fn sources(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Every path from `crate`, `super` or `self` in the code of module `here`, in `use` lines or elsewhere.
fn paths(code: TokenStream, here: &Module, found: &mut Vec<Module>) {
    let tokens = Vec::from_iter(code);
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        rest = match rest {
            [TokenTree::Ident(word), TokenTree::Ident(name), TokenTree::Group(body), rest @ ..]
                if word == "mod" =>
            {
                paths(body.stream(), &[here.clone(), vec![name.to_string()]].concat(), found);
                rest
            }
            // `pub(in crate::part)` imports nothing.
            [TokenTree::Ident(word), TokenTree::Group(_), rest @ ..] if word == "pub" => rest,
            [TokenTree::Ident(word), TokenTree::Punct(colon), ..]
                if (word == "crate" || word == "super" || word == "self") && colon.as_char() == ':' =>
            {
                follow(rest, here.clone(), found)
            }
            [TokenTree::Group(group), rest @ ..] => {
                paths(group.stream(), here, found);
                rest
            }
            _ => &rest[1..],
        }
    }
}

/// Reads one path, which may branch in braces, and returns what follows it.
fn follow<'a>(mut rest: &'a [TokenTree], mut path: Module, found: &mut Vec<Module>) -> &'a [TokenTree] {
    loop {
        match rest.first() {
            Some(TokenTree::Ident(word)) if word == "crate" => path.clear(),
            Some(TokenTree::Ident(word)) if word == "super" => drop(path.pop()),
            Some(TokenTree::Ident(word)) if word == "self" => {}
            Some(TokenTree::Ident(word)) => path.push(word.to_string()),
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                let tokens = Vec::from_iter(group.stream());
                let branches =
                    tokens.split(|token| token.to_string() == ",").filter(|branch| !branch.is_empty());
                branches.for_each(|branch| _ = follow(branch, path.clone(), found));
                return &rest[1..];
            }
            _ => break,
        }
        rest = &rest[1..];
        match rest {
            [TokenTree::Punct(one), TokenTree::Punct(two), after @ ..]
                if [one, two].map(|each| each.as_char()) == [':'; 2] =>
            {
                rest = after
            }
            _ => break,
        }
    }
    found.push(path);
    rest
}

/// What a module imports from the parts above its own.
fn upward_imports(order: &[Module], here: &Module, code: &str) -> Vec<String> {
    let place = |path: &Module| {
        let parts = order.iter().enumerate().filter(|(_, part)| path.starts_with(part));
        parts.max_by_key(|(_, part)| part.len()).map(|(place, _)| place)
    };
    let own = place(here).unwrap_or_else(|| panic!("docs/architecture.md has no place for {here:?}"));
    let mut found = Vec::new();
    paths(code.parse().unwrap(), here, &mut found);
    // The crate's root names a few items for users, and `settings!` by the language's rule.
    let at_home = |path: Module| match path.first().map(String::as_str) {
        Some("FileChannel") => module(Path::new("channel/file/FileChannel")),
        Some("settings") => module(Path::new("config/settings")),
        _ => path,
    };
    let upward = found.into_iter().map(at_home).filter(|path| place(path).is_some_and(|place| place < own));
    upward.map(|path| format!("{} imports {}", here.join("::"), path.join("::"))).collect()
}

#[test]
fn imports_point_down() {
    let (src, order) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), order());
    let files = sources(&src).into_iter().filter(|path| *path != src.join("lib.rs"));
    let modules = Vec::from_iter(files.map(|path| (module(path.strip_prefix(&src).unwrap()), path)));
    for part in &order {
        assert!(
            modules.iter().any(|(here, _)| here == part),
            "docs/architecture.md names {part:?}, which is gone"
        );
    }
    let check =
        |(here, path): &(Module, PathBuf)| upward_imports(&order, here, &fs::read_to_string(path).unwrap());
    let upward = Vec::from_iter(modules.iter().flat_map(check));
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let order = ["top", "low/high", "low"].map(|path| module(Path::new(path)));
    let count = |code| upward_imports(&order, &module(Path::new("low/part.rs")), code).len();
    assert_eq!(count("use crate::top::Thing;"), 1);
    assert_eq!(count("use crate::{low::Other, top::{self, Thing}};"), 2);
    assert_eq!(count("fn f() { super::super::top::call::<u8>(); super::high::call() }"), 2);
    assert_eq!(count("mod tests { use super::super::high; use super::high; }"), 1);
    assert_eq!(
        count("/// crate::top\npub(in crate::top) fn f(self: Box<Self>) { crate::low::g(\"crate::top\") }"),
        0
    );
}
