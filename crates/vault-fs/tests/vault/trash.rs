use jiff::{SignedDuration, Timestamp};

use crate::*;

#[test]
fn a_removed_file_goes_to_the_trash_and_takes_its_empty_folders_along() {
    let vault = Fixture::with(&["x/a.md", "x/y/b.md"]);
    vault.apply(Change::Remove(vault.seen("x/y/b.md", false))).unwrap();
    assert!(!vault.at("x/y").exists() && vault.at("x/a.md").exists());
    assert_eq!(vault.text(&vault.trash().files()[0]), "x/y/b.md");
    assert!(vault.trash().kept().is_empty());
}

#[test]
fn versions_of_one_file_do_not_overwrite_each_other() {
    let vault = Fixture::with(&["a.md"]);
    let replaced = vault.put("a.md", "second", Some(vault.seen("a.md", true)));
    let removed = vault.apply(Change::Remove(vault.seen("a.md", true)));
    let discarded = vault.apply(Change::Keep { staged: vault.stage("third"), path: path("a.md") });
    let texts = [replaced, removed, discarded].map(|applied| vault.text(&applied.unwrap().kept_as.unwrap()));
    assert_eq!(texts, ["a.md", "second", "third"]);
    assert_eq!(vault.trash().kept().len(), 3);
}

#[test]
fn only_old_deletions_expire() {
    let shelves = ["2020-01-01T000000Z", "2020-01-01T000000Z-2", "kept/2020-01-01T000000Z", "1999 by hand"];
    let files = shelves.map(|shelf| format!(".livesync/trash/{shelf}/a.md"));
    let vault = Fixture::with(&["recent.md"]);
    files.iter().for_each(|file| vault.write(file, "old"));
    vault.apply(Change::Remove(vault.seen("recent.md", false))).unwrap();
    let expire =
        |days: i64| vault.trash().expire(Timestamp::now() + SignedDuration::from_hours(days * 24)).unwrap();
    // Neither a clock that jumps nor a name from a clock that was behind empties the trash.
    [0, 40, 0, 7, 14].into_iter().for_each(expire);
    assert_eq!(vault.trash().files().len(), 5);
    [21, 28].into_iter().for_each(expire);
    assert_eq!(files.map(|file| vault.at(&file).exists()), [false, false, true, true]);
    assert_eq!(vault.trash().files().len(), 3);
    expire(31);
    assert_eq!(vault.trash().files().len(), 2);
}

#[test]
fn the_trash_of_a_missing_vault_is_empty_and_creates_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let trash = Trash::new(&parent.path().join("gone"));
    trash.expire(Timestamp::now()).unwrap();
    assert_eq!(trash.dir(), parent.path().join("gone/.livesync/trash"));
    assert_eq!((trash.files(), trash.kept()), (vec![], vec![]));
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
}
