//! Keeps `docs/contracts.md` true.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

const PAGE: &str = "docs/contracts.md";

const PURE: &[&str] = &["datastructure", "codec", "merge"];
const STANDALONE: &[&str] =
    &["streaming-fetch", "chunk-delivery", "rebuilder", "setup-orchestrator", "gc", "journal"];

/// Crates, and what they must not depend on, even indirectly.
const FORBIDDEN: &[(&[&str], &[&str])] = &[
    (PURE, &["tokio", "hyper", "sled"]),
    (&["replicator", "reconciler"], &["hyper", "sled", "p2p"]),
    (STANDALONE, &["hyper", "sled", "codec", "merge", "replicator", "reconciler", "vault-fs"]),
    (STANDALONE, STANDALONE),
];

/// Fails if a test that the page names is gone, or a crate has a forbidden dependency.
pub fn check(root: &Path) -> Result<()> {
    let page = fs::read_to_string(root.join(PAGE)).with_context(|| format!("could not read {PAGE}"))?;
    let (named, defined) = (named_tests(&page), defined_tests(root)?);
    ensure!(!named.is_empty(), "{PAGE} names no tests");
    let gone = named.iter().filter(|name| !defined.contains(**name));
    let mut faults: Vec<_> = gone.map(|name| format!("{PAGE} names `{name}`, which is not a test")).collect();
    for (packages, forbidden) in FORBIDDEN {
        for package in *packages {
            let found =
                dependencies(root, package)?.into_iter().filter(|name| forbidden.contains(&name.as_str()));
            faults.extend(found.map(|name| format!("{package} must not depend on {name}")));
        }
    }
    ensure!(faults.is_empty(), "the contracts do not hold:\n  {}", faults.join("\n  "));
    println!("all {} named tests exist, and no crate has a forbidden dependency", named.len());
    Ok(())
}

/// Whatever is in backticks in a last column headed "Test".
fn named_tests(page: &str) -> BTreeSet<&str> {
    let (mut names, mut in_test_column) = (BTreeSet::new(), false);
    for line in page.lines() {
        match line.trim().strip_suffix('|').and_then(|row| row.rsplit('|').next()).map(str::trim) {
            Some("Test") => in_test_column = true,
            Some(cell) if in_test_column => names.extend(cell.split('`').skip(1).step_by(2)),
            _ => in_test_column = false,
        }
    }
    names
}

fn defined_tests(root: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in ["crates", "tests"].into_iter().flat_map(|folder| WalkDir::new(root.join(folder))) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            names.extend(tests_in(&fs::read_to_string(&path)?).map(str::to_owned));
        }
    }
    Ok(names)
}

/// The functions that directly follow a test attribute.
fn tests_in(source: &str) -> impl Iterator<Item = &str> {
    let lines = source.lines().map(str::trim);
    let tests = lines
        .clone()
        .zip(lines.skip(1))
        .filter(|(above, _)| *above == "#[test]" || above.starts_with("#[tokio::test"));
    tests.filter_map(|(_, line)| line.trim_start_matches("async ").strip_prefix("fn ")?.split('(').next())
}

/// What a project that depends on `package` alone would build.
fn dependencies(root: &Path, package: &str) -> Result<BTreeSet<String>> {
    let arguments = ["tree", "--package", package, "--edges", "normal", "--all-features", "--prefix", "none"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(root).output()?;
    ensure!(output.status.success(), "cargo tree failed: {}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout)?;
    Ok(tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_test_column_names_tests() {
        let page =
            "| Rule | Test |\n|---|---|\n| `limit` | `one`, `two` |\n\n| Trait | Role |\n| `A` | `b` |";
        assert_eq!(Vec::from_iter(named_tests(page)), ["one", "two"]);
    }

    #[test]
    fn helpers_and_ignored_tests_do_not_count() {
        let source = "#[test]\nfn one() {}\nfn helper() {}\n#[tokio::test]\nasync fn two() {}\n#[test]\n#[ignore]\nfn off() {}";
        assert_eq!(Vec::from_iter(tests_in(source)), ["one", "two"]);
    }
}
