use std::os::unix::fs::symlink;
use std::path::Path;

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

/// Calls `work` until it has succeeded `times` times, while another thread keeps exchanging `name` with a link.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn while_swapping(
    vault: &Fixture,
    name: &str,
    target: &Path,
    times: usize,
    work: impl Fn(usize) -> bool + Sync,
) {
    use rustix::fs::{CWD, RenameFlags, renameat_with};

    let (real, link) = (vault.at(name), vault.at(".link"));
    symlink(target, &link).unwrap();
    let swap = || renameat_with(CWD, &real, CWD, &link, RenameFlags::EXCHANGE).unwrap();
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| (0..).filter(|round| work(*round)).take(times).count());
        while !worker.is_finished() {
            swap();
            swap();
        }
    });
    fs::remove_file(link).unwrap();
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
#[test]
fn a_folder_that_is_swapped_for_a_link_redirects_no_write() {
    let outside = Fixture::with(&["private/a.md"]);
    // The second link is relative, so it never leaves the vault.
    for target in [outside.at("private"), ".livesync/private".into()] {
        let vault = Fixture::with(&["folder/a.md", ".livesync/private/a.md"]);
        while_swapping(&vault, "folder", &target, 10, |round| {
            let put = |number| {
                let path = path(&format!("folder/{round}-{number}.md"));
                Change::Put { staged: vault.stage("new"), path, replacing: None }
            };
            vault.folder.apply((0..100).map(put).collect()).unwrap().iter().any(Result::is_ok)
        });
        let entries = fs::read_dir(vault.dir.path().join(&target)).unwrap();
        assert_eq!(entries.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), ["a.md"]);
    }
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
#[test]
fn a_folder_or_file_that_is_swapped_for_a_link_redirects_no_read() {
    let outside = Fixture::with(&["private/a.md", "private/b.md"]);
    for (name, target) in [
        ("folder", outside.at("private")),
        ("folder", ".livesync/private".into()),
        ("folder/a.md", outside.at("private/a.md")),
    ] {
        let vault = Fixture::with(&["folder/a.md", ".livesync/private/a.md", ".livesync/private/b.md"]);
        let (file, text) = (path("folder/a.md"), "folder/a.md");
        while_swapping(&vault, name, &target, 1_000, |_| {
            // A file that seemed absent would be deleted on every device.
            let size = vault.folder.probe(&file).map(|found| found.unwrap().stat.size);
            assert!(size.is_err() || size == Ok(text.len() as u64), "{size:?}");
            assert!(vault.synced().iter().all(|found| found == text));
            let read = vault.folder.open(&file).and_then(std::io::read_to_string);
            read.map(|read| assert_eq!(read, text)).is_ok()
        });
    }
}
