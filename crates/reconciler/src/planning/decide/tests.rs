//! The planner's cases. Trees are in the notation of [`TestTree::parse`].

use std::sync::Arc;

use datastructure::VaultPath;

use super::*;
use crate::model::test_tree::{TestTree, file};

fn digest(content: &str) -> Digest {
    Digest::of(content.as_bytes()).unwrap()
}

/// `synced` names a revision and `disk` a content, each of which may be `-` for none. A content may be followed by
/// ` as PATH`, and one that begins with `newer` has a later time than any revision.
fn decide(mode: Mode, tree: &str, synced: &str, disk: &str) -> String {
    let (named, path) = (TestTree::parse(tree), |path: &str| VaultPath::new(path).unwrap());
    let mut subject = Subject::of(named.tree.clone());
    if synced != "-" {
        let rev = named.find(synced).cloned().unwrap_or("1-0".parse().unwrap());
        subject.base = named.tree.get(&rev).and_then(|node| node.file()).cloned().map(Arc::new);
        let (path, digest) = (path("n.md"), digest(synced));
        subject.synced = Some(Synced { path, rev, digest, size: 1, stat: None, identity: None });
    }
    if disk != "-" {
        let (content, name) = disk.split_once(" as ").unwrap_or((disk, "n.md"));
        let mtime = if content.starts_with("newer") { 3_000_000_000 } else { 1_000_000_000 };
        let found = Found {
            stat: Stat { size: 1, mtime, ctime: 0, inode: 0 },
            identity: 0,
            born_ms: None,
            is_recent: false,
        };
        let same =
            subject.present().find(|leaf| ContentKey::of(&leaf.file) == ContentKey::of(&file(content)));
        let same_as = same.map(|leaf| leaf.rev().clone());
        subject.disk =
            Some(Seen { path: path(name), found, digest: Some(digest(content)), key: None, same_as });
    }
    let keeping = |keep| if keep { ", keeping the old" } else { "" };
    match subject.decide(mode) {
        Step::InSync(synced) => {
            format!("in sync at {}", synced.map_or("-", |synced| named.name_of(&synced.rev)))
        }
        Step::Blocked(cause) => format!("blocked: {cause:?}"),
        Step::Upload { parent, forks, .. } => {
            let parent = parent.map_or("-", |parent| named.name_of(parent.rev()));
            format!("{} on {parent}", if forks { "fork" } else { "upload" })
        }
        Step::Delete { version, .. } => format!("delete {}", named.name_of(version.rev())),
        Step::Write { version, keep, .. } => {
            format!("write {}{}", named.name_of(version.rev()), keeping(keep))
        }
        Step::Remove { keep, .. } => format!("remove{}", keeping(keep)),
        Step::Settle(_) => "settle".to_owned(),
    }
}

fn check(mode: Mode, cases: &[[&str; 4]]) {
    for [tree, synced, disk, step] in cases {
        assert_eq!(decide(mode, tree, synced, disk), *step, "tree {tree:?}, synced {synced}, disk {disk}");
    }
}

#[test]
fn an_unchanged_file_follows_the_tree() {
    check(
        Mode::TwoWay,
        &[
            ["a", "a", "a", "in sync at a"],
            ["a; b<a", "a", "a", "write b"],
            ["a; b<a=", "a", "a", "in sync at b"],
            ["a; d<a~", "a", "a", "remove"],
            ["a; t<a!", "a", "a", "remove"],
            // Each side of a conflict stays on its own device, and an edit comes before a deletion.
            ["o; a<o; b<o", "a", "a", "in sync at a"],
            ["o; a<o; b<o", "b", "b", "in sync at b"],
            ["o; a<o; b<o; c<a; d<b; e<d", "a", "a", "write c"],
            ["o; a<o; d<o~", "o", "o", "write a"],
            // A merged side is simply replaced, even before its tombstone arrives. A discarded side is kept.
            ["o; a<o; b<o; m<a+b; t<b!", "b", "b", "write m"],
            ["o; a<o; b<o; m<a+b", "b", "b", "write m"],
            ["o; a<o; b<o; m<a+b; x<o; y<x; z<y", "b", "b", "write m"],
            ["o; a<o; b<o; m<a-b; t<b!", "b", "b", "write m, keeping the old"],
            ["o; a<o; b<o; t<b!", "b", "b", "write a, keeping the old"],
            ["o; d<o~; b<o; t<b!", "b", "b", "remove, keeping the old"],
            // The tree no longer reaches back to the file's revision.
            ["k@1500", "old", "old", "write k"],
            ["k@1500; d<k~", "old", "old", "remove"],
        ],
    );
}

#[test]
fn an_edit_is_published_on_the_revision_that_it_was_made_on() {
    check(
        Mode::TwoWay,
        &[
            ["", "-", "x", "upload on -"],
            ["a", "a", "x", "upload on a"],
            ["a", "a", "a as N.md", "upload on a"],
            ["a; b<a", "a", "x", "fork on a"],
            ["a", "-", "x", "fork on -"],
            ["o; a<o; b<o; m<a+b; t<b!", "b", "x", "fork on b"],
            ["a; d<a~", "a", "x", "upload on d"],
            ["a; d<a~", "-", "x", "upload on d"],
            ["a; t<a!", "a", "x", "upload on a"],
            ["a; t<a!", "-", "x", "upload on t"],
            // Bytes that the server already has are not uploaded, unless only a rival branch has them.
            ["a", "-", "a", "in sync at a"],
            ["a; b<a", "a", "b", "in sync at b"],
            ["o; a<o; b<o", "a", "b", "fork on a"],
            ["o; a<o; b<o; c<a", "a", "b", "fork on a"],
        ],
    );
}

#[test]
fn a_missing_file_deletes_only_the_version_that_was_on_the_disk() {
    check(
        Mode::TwoWay,
        &[
            ["a", "a", "-", "delete a"],
            ["a; b<a=", "a", "-", "delete b"],
            ["a; b<a", "a", "-", "write b"],
            ["a", "-", "-", "write a"],
            ["a; d<a~", "a", "-", "in sync at -"],
            ["o; a<o; b<o", "a", "-", "delete a"],
            ["o; a<o; b<o; m<a+b", "b", "-", "write m"],
            ["k@1500", "old", "-", "write k"],
        ],
    );
}

#[test]
fn a_device_that_only_pulls_keeps_its_edits_and_deletes_nothing() {
    check(
        Mode::PullOnly,
        &[
            ["a; b<a", "a", "a", "write b"],
            ["a; b<a", "a", "x", "blocked: NotSent"],
            ["a", "a", "-", "write a"],
            ["a; d<a~", "a", "a", "remove"],
        ],
    );
}

#[test]
fn joining_applies_the_users_choices_to_files_that_were_there() {
    let joining =
        |prefer, delete_extra| Mode::Joining(Choices { prefer, delete_extra, ..Choices::default() });
    check(
        joining(Prefer::Both, false),
        &[
            ["a", "-", "a", "in sync at a"],
            ["a", "-", "x", "blocked: NotSent"],
            ["", "-", "x", "blocked: NotSent"],
        ],
    );
    check(
        joining(Prefer::Remote, true),
        &[["a", "-", "newer", "write a, keeping the old"], ["", "-", "x", "remove, keeping the old"]],
    );
    check(
        joining(Prefer::Newer, false),
        &[["a", "-", "x", "write a, keeping the old"], ["a", "-", "newer", "in sync at a"]],
    );
}
