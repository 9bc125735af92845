//! The order of the modules, and which of them are pure, as docs/architecture.md describes them.
//!
//! It reads the paths that the source names. Tests within the source are free of both rules.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// Modules, each with children in their order. A child may name those before it, and none after it.
/// `*` stands for all the other children and for the parent's own items.
const ORDERS: &[(&str, &str)] = &[
    ("crate", "value contract workflow ledger engine api server cli"),
    (
        "crate::ledger",
        "random key_files background merkle store temporary log last_ack index projection attachments replica writer *",
    ),
    ("crate::engine", "machine supervisor"),
];

/// Aliases that any module may name.
const ALIASES: &[&str] = &["crate::ledger::HashMap", "crate::ledger::HashSet"];

/// What a module may not name although it comes earlier.
const UNRELATED: &[(&str, &str)] = &[("crate::ledger", "crate::workflow")];

/// They do no I/O, and use no clock, randomness or thread.
const PURE: &[&str] = &["crate::value", "crate::contract", "crate::workflow", MACHINE];

/// It is `async` only to await the trait through which its caller passes in facts.
const MACHINE: &str = "crate::engine::machine";

/// The dependencies that pure modules may use. A new one counts as impure until it is listed here.
const PURE_CRATES: &str = "base64 cel chrono const_hex croner csv encoding_rs globset humantime icu_normalizer \
    icu_properties indexmap jiff json_patch jsonschema memchr minijinja regex ryu_js schemars serde serde_json \
    serde_path_to_error serde_saphyr sha2 strsim unicode_width";

const IMPURE_PATHS: &str = "std::env std::fs std::net std::os std::process std::thread std::time::Instant \
    std::time::SystemTime std::io::stdin std::io::stdout std::io::stderr std::sync::mpsc chrono::Local \
    chrono::Utc::now jiff::Timestamp::now jiff::ZonedDateTime::now \
    crate::ledger::Ledger crate::engine::Runner crate::engine::runner::Runner";

/// Impure code that needs no path: macros, and the methods of `Path`.
const IMPURE_WORDS: &str = "async await print!( println!( eprint!( eprintln!( dbg!( .canonicalize( .exists( \
    .is_dir( .is_file( .metadata( .read_dir( .read_link( .symlink_metadata(";

/// One file, without its comments, strings and tests.
struct Module {
    /// Such as `crate::value::diff`.
    path: String,
    code: String,
    /// Every path that it names. Those that start from `super`, `self` or an import are spelt out.
    names: BTreeSet<String>,
    /// What each name that it imports stands for.
    imports: HashMap<String, String>,
}

#[test]
fn each_module_names_only_those_before_it() {
    assert_eq!(order_faults(&read_crate()), [""; 0]);
}

#[test]
fn the_pure_modules_use_no_io_clock_randomness_or_thread() {
    assert_eq!(purity_faults(&read_crate()), [""; 0]);
}

#[test]
fn every_top_level_module_has_a_place_in_the_order() {
    let modules = read_crate();
    let top_level: BTreeSet<_> = modules.iter().filter_map(|module| module.path.split("::").nth(1)).collect();
    // All modules use the error and its codes, and any simulation the seeds.
    let placed = ORDERS[0].1.split(' ').chain(["code", "error", "seeds"]).collect();
    assert_eq!(top_level, placed);

    let children = ORDERS.iter().flat_map(|(parent, order)| {
        order.split(' ').filter(|child| *child != "*").map(move |child| format!("{parent}::{child}"))
    });
    for path in children.chain(PURE.iter().map(|path| path.to_string())) {
        assert!(modules.iter().any(|module| module.path == path), "there is no {path}");
    }
}

#[test]
fn both_rules_see_through_groups_aliases_and_relative_paths() {
    let source = r#"
        use super::super::{contract::{self, Job}, ledger::Commit as Batch};
        use std::{fmt, time as clock};
        // crate::cli::main
        fn f() { clock::Instant::now(); rand::random(); '"'; "crate::server"; crate::api::Client; path.exists(); }
        #[cfg(test)]
        mod tests { use std::fs; }"#;
    let modules = [Module::parse("crate::workflow::load".into(), source)];
    assert_eq!(
        order_faults(&modules),
        [
            "crate::workflow::load names crate::api::Client",
            "crate::workflow::load names crate::ledger::Commit"
        ]
    );
    assert_eq!(
        purity_faults(&modules),
        [
            "crate::workflow::load names rand::random",
            "crate::workflow::load names std::time::Instant::now",
            "crate::workflow::load has .exists("
        ]
    );
}

#[test]
fn the_order_sees_through_what_a_parent_passes_on() {
    let modules = [
        ("crate::engine", "mod machine; mod supervisor; pub use supervisor::Driver;"),
        ("crate::engine::machine", "use crate::engine::Driver;"),
        ("crate::engine::supervisor", "use super::machine::RunMachine;"),
    ];
    let modules = modules.map(|(path, source)| Module::parse(path.into(), source));
    assert_eq!(order_faults(&modules), ["crate::engine::machine names crate::engine::supervisor::Driver"]);
}

fn order_faults(modules: &[Module]) -> Vec<String> {
    let mut faults = Vec::new();
    for module in modules {
        for name in &module.names {
            let origin = follow_exports(name, modules);
            if ALIASES.iter().any(|alias| is_within(&origin, alias)) {
                continue;
            }
            let is_later = ORDERS.iter().any(|(parent, order)| {
                let place = |path: &str| {
                    let child = path.strip_prefix(parent)?.strip_prefix("::")?.split("::").next()?;
                    order.split(' ').position(|listed| listed == child || listed == "*")
                };
                place(&module.path).zip(place(&origin)).is_some_and(|(own, other)| own < other)
            });
            let is_unrelated = UNRELATED
                .iter()
                .any(|(user, used)| is_within(&module.path, user) && is_within(&origin, used));
            if is_later || is_unrelated {
                faults.push(format!("{} names {origin}", module.path));
            }
        }
    }
    faults
}

fn purity_faults(modules: &[Module]) -> Vec<String> {
    let mut impure: Vec<_> = IMPURE_PATHS.split(' ').map(str::to_owned).collect();
    for line in include_str!("../../Cargo.toml").lines() {
        let Some((name, _)) = line.split_once(" = ") else { continue };
        let name = name.replace('-', "_");
        if !PURE_CRATES.split(' ').any(|pure| pure == name) {
            impure.push(name);
        }
    }
    let mut faults = Vec::new();
    for module in modules.iter().filter(|module| PURE.iter().any(|pure| is_within(&module.path, pure))) {
        for name in module.names.iter().filter(|name| impure.iter().any(|path| is_within(name, path))) {
            faults.push(format!("{} names {name}", module.path));
        }
        let may_await = is_within(&module.path, MACHINE);
        for word in IMPURE_WORDS.split(' ').filter(|word| !(may_await && ["async", "await"].contains(word))) {
            let end = if word.ends_with('(') { "" } else { r"\b" };
            let start = if word.starts_with('.') { "" } else { r"\b" };
            if module.code.contains(word)
                && Regex::new(&format!("{start}{}{end}", regex::escape(word))).unwrap().is_match(&module.code)
            {
                faults.push(format!("{} has {word}", module.path));
            }
        }
    }
    faults
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// Where the item at `path` is declared, if a module on the way only passes it on.
fn follow_exports(path: &str, modules: &[Module]) -> String {
    for (at, _) in path.match_indices("::") {
        let Some(module) = modules.iter().find(|module| module.path == path[..at]) else { continue };
        let name = path[at + 2..].split("::").next().unwrap();
        let own_child = &path[..at + 2 + name.len()];
        if let Some(origin) = module.imports.get(name).filter(|origin| !is_within(origin, own_child)) {
            return follow_exports(origin, modules);
        }
    }
    path.to_owned()
}

fn read_crate() -> Vec<Module> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = Vec::new();
    for entry in walkdir::WalkDir::new(&top).sort_by_file_name() {
        let file = entry.unwrap().into_path();
        let Some(name) = file.strip_prefix(&top).unwrap().to_str().unwrap().strip_suffix(".rs") else {
            continue;
        };
        let is_test = name.split('/').any(|part| ["tests", "simulation"].contains(&part));
        if !is_test && !["lib", "main"].contains(&name) {
            let path = format!("crate::{}", name.trim_end_matches("/mod").replace('/', "::"));
            modules.push(Module::parse(path, &fs::read_to_string(&file).unwrap()));
        }
    }
    modules
}

impl Module {
    fn parse(path: String, source: &str) -> Self {
        static NOT_CODE: LazyLock<Regex> = LazyLock::new(|| {
            let tests = r"#\[cfg\(test\)\]\s*mod \w+ \{.*";
            let strings = r##"r#".*?"#|\br"[^"]*"|"(?:\\.|[^"\\])*"|'\\?"'"##;
            Regex::new(&format!(r"(?s){tests}|//[^\n]*|{strings}|pub\(in [\w:]+\)")).unwrap()
        });
        static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\buse ([^;]+);").unwrap());
        static CHILD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\bmod (\w+);").unwrap());
        static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+(?:::\w+)+").unwrap());

        let code = NOT_CODE.replace_all(source, "").into_owned();
        let mut module = Self { path, code: code.clone(), names: BTreeSet::new(), imports: HashMap::new() };
        for child in CHILD.captures_iter(&code) {
            module.imports.insert(child[1].to_owned(), format!("{}::{}", module.path, &child[1]));
        }
        for tree in USE.captures_iter(&code) {
            for import in flatten(&tree[1]) {
                let (written, alias) = import.split_once(" as ").unwrap_or((&import, ""));
                let full = module.spell_out(written.trim_end_matches("::self"));
                let name = if alias.is_empty() { full.rsplit("::").next().unwrap() } else { alias };
                module.imports.entry(name.to_owned()).or_insert(full.clone());
                module.names.insert(full);
            }
        }
        for written in PATH.find_iter(&USE.replace_all(&code, "")) {
            module.names.insert(module.spell_out(written.as_str()));
        }
        module
    }

    fn spell_out(&self, written: &str) -> String {
        let mut full: Vec<&str> = Vec::new();
        for (index, part) in written.split("::").enumerate() {
            if index == 0 && ["self", "super"].contains(&part) {
                full.extend(self.path.split("::"));
            }
            match (part, self.imports.get(part)) {
                ("self", _) => {}
                ("super", _) => drop(full.pop()),
                (_, Some(import)) if index == 0 => full.push(import),
                _ => full.push(part),
            }
        }
        full.join("::")
    }
}

/// The paths in a `use` tree such as `a::{b, c::{d, e}}`.
fn flatten(tree: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut prefixes = Vec::new();
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let words = piece.trim_end_matches(['{', '}', ',']).trim();
        if piece.ends_with('{') {
            prefixes.push(words);
        } else if !words.is_empty() {
            paths.push(prefixes.concat() + words);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}
