use std::os::unix::fs::symlink;

use crate::*;

/// A vault with links to a folder and a file outside it.
fn linked() -> (Fixture, Fixture) {
    let (vault, outside) = (Fixture::with(&["a.md"]), Fixture::with(&["private.md"]));
    symlink(outside.dir.path(), vault.at("folder")).unwrap();
    symlink(outside.at("private.md"), vault.at("file.md")).unwrap();
    (vault, outside)
}

#[test]
fn links_are_reported_and_not_read() {
    let (vault, _outside) = linked();
    assert_eq!(vault.synced(), ["a.md"]);
    let skipped = vault.folder.scan(None).unwrap().skipped;
    assert_eq!(skipped, [Cause::Symlink.at("file.md"), Cause::Symlink.at("folder")]);
    assert_eq!(vault.folder.probe(&path("folder/private.md")).unwrap_err(), Cause::Symlink);
}

#[test]
fn nothing_is_written_through_a_link() {
    let (vault, outside) = linked();
    for target in ["file.md", "folder/private.md", "folder/new.md"] {
        assert_eq!(vault.put(target, "new", None).unwrap_err(), Cause::Symlink, "{target}");
    }
    assert_eq!(
        (outside.synced(), outside.text("private.md")),
        (strings(&["private.md"]), "private.md".into())
    );
}

#[test]
fn an_ignore_rule_silences_a_link() {
    let (vault, _outside) = linked();
    vault.write(".livesync/ignore", "file.md\nfolder/\n");
    assert_eq!(vault.folder.scan(None).unwrap().skipped, []);
}
