//! Which chunks a real revision tree protects.

use datastructure::{ChunkId, Entry, History, Metadata, Namespace, RevTree};
use gc::{Retention, UnreadableRevision, reachability};
use serde_json::json;

/// A revision is named by its route from the root, as in `"abc"`, and has one chunk of that name.
fn history(route: &str) -> History {
    let digest = |letter: u8| [letter; 16];
    route.bytes().skip(1).fold(History::root(digest(route.as_bytes()[0])), |at, next| at.child(digest(next)))
}

fn version(route: &str) -> Metadata {
    let mtime = 100 * route.len() as i64;
    Metadata { path: "a.md".into(), children: vec![ChunkId::new(route)], mtime, ..Metadata::default() }
}

fn tree(routes: &[&str]) -> RevTree<Entry> {
    routes.iter().fold(RevTree::default(), |tree, route| with(tree, route, Entry::File(version(route))))
}

fn with(mut tree: RevTree<Entry>, route: &str, entry: Entry) -> RevTree<Entry> {
    tree.insert(&history(route), false, Some(entry));
    tree
}

fn deleted(path: &str) -> Entry {
    Entry::File(Metadata { path: path.into(), deleted: true, ..version("ab") })
}

#[track_caller]
fn check(tree: &RevTree<Entry>, retention: Retention, expected: &[&str]) {
    assert_eq!(
        reachability(tree, retention).map(|found| Vec::from_iter(found.chunks)),
        Ok(expected.to_vec())
    );
}

const PRESENT: Retention = Retention { history_since: None, expire_deleted_before: None };
const EXPIRING: Retention = Retention { history_since: None, expire_deleted_before: Some(201) };

#[test]
fn superseded_linear_revision_protects_nothing() {
    check(&tree(&["a", "ab", "abc"]), PRESENT, &["abc"]);
}

#[test]
fn conflict_protects_both_sides_and_the_nearest_shared_ancestor() {
    let conflicted = tree(&["a", "ab", "abc", "abcd", "abx", "abxy"]);
    check(&conflicted, PRESENT, &["ab", "abc", "abcd", "abx", "abxy"]);
}

#[test]
fn shared_ancestor_without_a_body_gives_way_to_the_next_available() {
    check(&tree(&["a", "ab", "abcd", "abcx"]), PRESENT, &["ab", "abcd", "abcx"]);
}

#[test]
fn every_live_branch_is_protected_however_it_forked() {
    check(&tree(&["a", "ab", "abc", "abcd", "abcx", "aby"]), PRESENT, &["ab", "abc", "abcd", "abcx", "aby"]);
    check(&tree(&["a", "ab", "x"]), PRESENT, &["a", "ab", "x"]);
}

#[test]
fn resolution_frees_the_losing_branch_and_the_merge_ancestry() {
    let mut resolved = tree(&["a", "ab", "ax"]);
    resolved.insert(&history("axy"), true, Some(Entry::File(version("ax"))));
    check(&resolved, PRESENT, &["ab"]);
    resolved.insert(&history("abc"), true, Some(Entry::File(version("ab"))));
    check(&resolved, PRESENT, &[]);
}

#[test]
fn soft_deleted_files_of_every_namespace_protect_their_chunks() {
    for namespace in Namespace::ALL {
        check(&with(tree(&["a"]), "ab", deleted(&format!("{}a.md", namespace.prefix()))), PRESENT, &["ab"]);
    }
}

#[test]
fn unknown_document_types_protect_their_children() {
    let other = |children| Entry::Other([("children".to_owned(), children)].into_iter().collect());
    check(&with(tree(&[]), "a", other(json!(["h:1"]))), PRESENT, &["h:1"]);
    assert!(reachability(&with(tree(&[]), "a", other(json!("h:1"))), PRESENT).is_err());
}

#[test]
fn unreadable_revision_is_an_error_wherever_it_would_protect_chunks() {
    let damaged = || with(tree(&[]), "a", Entry::Unreadable("wrong key".into()));
    let error = Err(UnreadableRevision(history("a").rev().clone()));
    assert_eq!(reachability(&damaged(), PRESENT), error);

    let superseded = with(damaged(), "ab", Entry::File(version("ab")));
    check(&superseded, PRESENT, &["ab"]);
    assert_eq!(reachability(&superseded, Retention { history_since: Some(900), ..PRESENT }), error);
    assert_eq!(reachability(&with(superseded, "ax", Entry::File(version("ax"))), PRESENT), error);

    let mut bodiless = RevTree::default();
    bodiless.insert(&history("a"), false, None);
    assert_eq!(reachability(&bodiless, PRESENT), error);
}

#[test]
fn recent_history_keeps_what_was_current_since_then() {
    let linear = tree(&["a", "ab", "abc", "abcd"]);
    check(&linear, Retention { history_since: Some(250), ..PRESENT }, &["ab", "abc", "abcd"]);
    check(&linear, Retention { history_since: Some(401), ..PRESENT }, &["abcd"]);
}

#[test]
fn only_old_unconflicted_ordinary_deletions_expire() {
    let gone = with(tree(&["a"]), "ab", deleted("a.md"));
    check(&gone, EXPIRING, &[]);
    assert_eq!(reachability(&gone, EXPIRING).unwrap().expired, Some(history("ab").rev()));

    let kept = [
        (gone.clone(), Retention { expire_deleted_before: Some(200), ..PRESENT }),
        (gone.clone(), Retention { history_since: Some(200), ..EXPIRING }),
        (with(gone, "ax", deleted("a.md")), EXPIRING),
        (with(tree(&["a"]), "ab", deleted("ix:a.md")), EXPIRING),
        (tree(&["a", "ab"]), EXPIRING),
    ];
    for (tree, retention) in kept {
        let found = reachability(&tree, retention).unwrap();
        assert!(found.expired.is_none() && found.chunks.contains("ab"), "{found:?}");
    }
}
