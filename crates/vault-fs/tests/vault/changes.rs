use crate::*;

#[test]
fn a_new_file_appears_whole_with_its_folders_and_its_time() {
    let vault = Fixture::with(&[]);
    let staged = vault.stage("new");
    assert!(vault.synced().is_empty());
    let applied = vault.apply(Change::Put { staged, path: path("a/b/c.md"), replacing: None }).unwrap();
    assert_eq!(vault.text("a/b/c.md"), "new");
    assert_eq!(applied.found.unwrap().stat.mtime, MTIME_MS * 1_000_000);
}

#[test]
fn a_file_that_appeared_meanwhile_is_not_overwritten() {
    let vault = Fixture::with(&["a.md"]);
    assert_eq!(vault.put("a.md", "new", None).unwrap_err(), Cause::Changing);
    assert_eq!(vault.text("a.md"), "a.md");
}

#[test]
fn a_file_that_changed_meanwhile_is_neither_replaced_nor_removed() {
    let vault = Fixture::with(&["a.md"]);
    let (first, second) = (vault.seen("a.md", false), vault.seen("a.md", false));
    vault.write("a.md", "a later edit");
    assert_eq!(vault.put("a.md", "new", Some(first)).unwrap_err(), Cause::Changing);
    assert_eq!(vault.apply(Change::Remove(second)).unwrap_err(), Cause::Changing);
    assert_eq!(vault.text("a.md"), "a later edit");
}

#[test]
fn a_replacement_may_change_the_case_of_the_name() {
    let vault = Fixture::with(&["note.md"]);
    vault.put("Note.md", "new", Some(vault.seen("note.md", false))).unwrap();
    assert_eq!((vault.synced(), vault.text("Note.md")), (strings(&["Note.md"]), "new".into()));
}

#[cfg(unix)]
#[test]
fn a_replacement_keeps_the_permissions() {
    use std::os::unix::fs::PermissionsExt;

    let vault = Fixture::with(&["run.sh"]);
    fs::set_permissions(vault.at("run.sh"), fs::Permissions::from_mode(0o750)).unwrap();
    vault.put("run.sh", "new", Some(vault.seen("run.sh", false))).unwrap();
    assert_eq!(vault.at("run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o750);
}

#[test]
fn row_84_a_read_only_file_is_replaced_and_removed() {
    let vault = Fixture::with(&["a.md"]);
    let permissions = || vault.at("a.md").metadata().unwrap().permissions();
    let mut read_only = permissions();
    read_only.set_readonly(true);
    fs::set_permissions(vault.at("a.md"), read_only).unwrap();

    let old = vault.seen("a.md", false);
    let name = old.set_aside_as.clone();
    vault.put("a.md", "new", Some(old)).unwrap();
    assert_eq!((vault.text("a.md"), permissions().readonly()), ("new".into(), true));
    let kept_as = vault.folder.release(&name, Some(&path("a.md"))).unwrap().unwrap();
    assert_eq!(vault.text(&kept_as), "a.md");

    let old = vault.seen("a.md", false);
    let name = old.set_aside_as.clone();
    vault.apply(Change::Remove(old)).unwrap();
    vault.folder.release(&name, None).unwrap();
    assert!(vault.synced().is_empty());
}

#[test]
fn only_empty_folders_make_way_for_a_file() {
    let vault = Fixture::with(&["file", "full/a.md"]);
    fs::create_dir_all(vault.at("empty/inner")).unwrap();
    vault.put("empty", "new", None).unwrap();
    for blocked in ["full", "file/a.md"] {
        assert_eq!(vault.put(blocked, "new", None).unwrap_err(), Cause::Obstructed, "{blocked}");
    }
    assert_eq!(vault.synced(), ["empty", "file", "full/a.md"]);
}

#[test]
fn what_a_crash_left_staged_is_cleared_on_opening() {
    let vault = Fixture::with(&[]);
    vault.stage("half");
    let staged = || fs::read_dir(vault.at(".livesync/staging")).unwrap().count();
    assert_eq!(staged(), 1);
    Folder::open(vault.dir.path(), Selection::default()).unwrap();
    assert_eq!(staged(), 0);
}

#[test]
fn a_vault_without_its_state_folder_is_not_mounted() {
    let vault = Fixture::with(&[]);
    assert!(vault.folder.is_mounted());
    fs::rename(vault.at(STATE_DIR), vault.at("elsewhere")).unwrap();
    assert!(!vault.folder.is_mounted());
}
