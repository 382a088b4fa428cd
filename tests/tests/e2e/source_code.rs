//! Reads the workspace's Rust files as tokens, to find cycles of imports and packed bindings.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module is named by its file without `.rs`, or by its folder. An item adds its name to that.
type ItemPath = PathBuf;

const DEFINITIONS: [&str; 7] = ["const", "enum", "fn", "static", "struct", "trait", "type"];
/// Re-exports that lead to further ones.
const MAX_HOPS: usize = 8;

pub fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.ends_with(".rs") {
            files.push(entry.path());
        } else if entry.file_type().unwrap().is_dir() && name != "target" && !name.starts_with('.')
        {
            files.extend(rust_files(&entry.path()));
        }
    }
    files
}

fn tokens_of(file: &Path) -> Vec<TokenTree> {
    let stream: TokenStream = fs::read_to_string(file).unwrap().parse().unwrap();
    stream.into_iter().collect()
}

/// Empty for a group or a literal.
fn word(token: Option<&TokenTree>) -> String {
    match token {
        Some(token @ (TokenTree::Ident(_) | TokenTree::Punct(_))) => token.to_string(),
        _ => String::new(),
    }
}

fn inside(token: &TokenTree) -> Vec<TokenTree> {
    match token {
        TokenTree::Group(group) => group.stream().into_iter().collect(),
        _ => Vec::new(),
    }
}

fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}

/// The lines that bind or assign a tuple or an array from one that is written out. A `let … else` is a match.
pub fn packed_bindings(file: &Path) -> Vec<usize> {
    packed_in(&tokens_of(file))
}

fn packed_in(tokens: &[TokenTree]) -> Vec<usize> {
    let is_list = |token: &TokenTree| {
        !is_group(token, Delimiter::Brace)
            && inside(token).iter().any(|token| word(Some(token)) == ",")
    };
    let mut lines = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let starts_statement = tokens[..index].last().is_none_or(|before| {
            ["let", ";", ">"].contains(&&*word(Some(before))) || is_group(before, Delimiter::Brace)
        });
        let mut rest = tokens[index + 1..].iter();
        if word(tokens.get(index + 1)) == ":" && word(tokens[..index].last()) == "let" {
            rest.nth(1);
        }
        if starts_statement
            && is_list(token)
            && word(rest.next()) == "="
            && rest.next().is_some_and(is_list)
            && rest
                .next()
                .is_none_or(|end| [";", ","].contains(&&*word(Some(end))))
        {
            lines.push(token.span().start().line);
        }
        lines.extend(packed_in(&inside(token)));
    }
    lines
}

#[derive(Default)]
struct Module {
    /// Every path that it spells, outside its tests.
    paths: Vec<ItemPath>,
    /// Those of its `use` items, through which others may reach a sibling.
    imports: Vec<ItemPath>,
    definitions: BTreeSet<String>,
}

/// Each import, as `A -> B`, between two modules of one parent that lead back to each other.
/// What a module's children import counts as its own.
pub fn import_cycles(root: &Path) -> BTreeSet<String> {
    let modules: BTreeMap<_, _> = rust_files(root)
        .iter()
        .map(|file| read_module(file))
        .collect();
    let mut edges = BTreeSet::new();
    for (name, module) in &modules {
        for path in &module.paths {
            let target = follow_imports(path, &modules, MAX_HOPS);
            let shared = name
                .iter()
                .zip(&target)
                .take_while(|(own, other)| own == other)
                .count();
            let [from, to] =
                [name, &target].map(|path| path.iter().take(shared + 1).collect::<PathBuf>());
            if from.parent() == to.parent() && from != to && modules.contains_key(&to) {
                edges.insert((from, to));
            }
        }
    }
    let leads = |from: &PathBuf, to: &PathBuf| {
        let mut reached = BTreeSet::from([from]);
        while let Some((_, next)) = edges
            .iter()
            .find(|(a, b)| reached.contains(a) && !reached.contains(b))
        {
            reached.insert(next);
        }
        reached.contains(to)
    };
    let in_cycles = edges.iter().filter(|(from, to)| leads(to, from));
    let shown = |path: &PathBuf| path.strip_prefix(root).unwrap().display().to_string();
    in_cycles
        .map(|(from, to)| format!("{} -> {}", shown(from), shown(to)))
        .collect()
}

fn read_module(file: &Path) -> (ItemPath, Module) {
    let name = match file.file_stem().unwrap().to_str() {
        Some("mod" | "lib" | "main") => file.parent().unwrap().to_owned(),
        _ => file.with_extension(""),
    };
    let is_crate =
        |folder: &&Path| folder.join("lib.rs").exists() || folder.join("main.rs").exists();
    let crate_root = name.ancestors().find(is_crate).unwrap_or(&name);
    let absolute = |words: Vec<String>| {
        words
            .iter()
            .fold(name.clone(), |path, word| match word.as_str() {
                "crate" => crate_root.to_owned(),
                "super" => path.parent().unwrap().to_owned(),
                "self" => path,
                _ => path.join(word),
            })
    };
    let mut module = Module::default();
    let mut tokens = tokens_of(file);
    if let Some(tests) = tokens
        .windows(2)
        .position(|pair| word(pair.first()) + &word(pair.last()) == "modtests")
    {
        tokens.remove(tests + 2);
    }
    for (index, token) in tokens.iter().enumerate() {
        let rest = &tokens[index + 1..];
        match word(Some(token)).as_str() {
            "use" => module
                .imports
                .extend(paths_from(rest).into_iter().map(absolute)),
            keyword if DEFINITIONS.contains(&keyword) => {
                _ = module.definitions.insert(word(rest.first()))
            }
            _ => {}
        }
    }
    module.paths = paths_in(&tokens).into_iter().map(absolute).collect();
    (name, module)
}

/// Those that leave the module.
fn paths_in(tokens: &[TokenTree]) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let is_continued = index >= 3 && word(tokens.get(index - 3)) == "super";
        if ["crate", "super"].contains(&&*word(Some(token))) && !is_continued {
            paths.extend(paths_from(&tokens[index..]));
        }
        paths.extend(paths_in(&inside(token)));
    }
    paths
}

/// The path that the tokens start with; several, if it branches in braces.
fn paths_from(tokens: &[TokenTree]) -> Vec<Vec<String>> {
    match tokens {
        [] => Vec::new(),
        [group, ..] if is_group(group, Delimiter::Brace) => inside(group)
            .split(|token| word(Some(token)) == ",")
            .flat_map(paths_from)
            .collect(),
        [first, a, b, rest @ ..] if word(Some(a)) + &word(Some(b)) == "::" => paths_from(rest)
            .into_iter()
            .map(|path| [vec![word(Some(first))], path].concat())
            .collect(),
        [first, ..] => vec![vec![word(Some(first))]],
    }
}

/// To where the item is defined.
fn follow_imports(path: &Path, modules: &BTreeMap<ItemPath, Module>, hops: usize) -> ItemPath {
    let Some((name, module)) = path
        .ancestors()
        .find_map(|name| modules.get_key_value(name))
    else {
        return path.to_owned();
    };
    let item = path
        .strip_prefix(name)
        .unwrap()
        .iter()
        .next()
        .filter(|_| hops > 0);
    let source = item.and_then(|item| {
        module.imports.iter().find(|import| {
            let all_of = modules
                .get(import.parent().unwrap())
                .filter(|_| import.ends_with("*"));
            import.ends_with(item)
                || all_of.is_some_and(|it| it.definitions.contains(item.to_str().unwrap()))
        })
    });
    match source {
        Some(source) => follow_imports(&source.with_file_name(item.unwrap()), modules, hops - 1),
        None => path.to_owned(),
    }
}

#[test]
fn a_cycle_is_found_through_children_and_re_exports() {
    let folder = dialhome_tests::Folder::new();
    folder.write(
        "lib.rs",
        "mod a; mod b; mod c; mod d; pub use a::A; pub use c::*;",
    );
    folder.write("a/mod.rs", "mod inner; pub struct A;");
    folder.write(
        "a/inner.rs",
        "use super::A; fn f() { super::super::b::f() }",
    );
    folder.write("b.rs", "use crate::{C, d::{self, D}}; pub fn f() {}");
    folder.write("c.rs", "pub struct C(crate::A);");
    folder.write("d.rs", "pub struct D; mod tests { use crate::b; }");
    assert_eq!(
        Vec::from_iter(import_cycles(folder.root())),
        ["a -> b", "b -> c", "c -> a"]
    );
}

#[test]
fn a_packed_binding_is_told_from_a_match() {
    let text = "fn f() {
        let (a, mut b) = (1, 2);
        (a, b) = (b, a);
        let (c, d): (u8, u8) = (1, 2);
        call(|| { let [e, f] = [1, 2]; });
        let (Some(a), Some(b)) = (x, y) else { return };
        let (a, b) = pair(1, 2);
        let [a, b] = [1, 2].map(f);
        let pair: (u8, u8) = (1, 2);
    }";
    let folder = dialhome_tests::Folder::new();
    assert_eq!(
        packed_bindings(folder.write("a.rs", text).as_ref()),
        [2, 3, 4, 5]
    );
}
