//! The store's real folder: the index, the seal, the format file, and format 1.

use std::fs;
use std::path::{Path, PathBuf};

use datastructure::History;
use local_store::{Store, StoreError};
use tempfile::TempDir;

use crate::support::{Contents, Files, contents, doc, steps};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/vault-1/.livesync/store");

fn read_folder(dir: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(
                read_folder(&entry.path()).into_iter().map(|(path, bytes)| (format!("{name}/{path}"), bytes)),
            );
        } else {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

fn folder_with(files: &Files) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
        fs::write(dir.path().join(path), bytes).unwrap();
    }
    dir
}

fn served_from(files: &Files) -> Contents {
    let dir = folder_with(files);
    let store = Store::open(dir.path()).unwrap();
    assert_eq!(store.gaps(), []);
    contents(&store)
}

fn closed_store() -> (Files, Contents) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    steps(1, 60).iter().for_each(|step| step.run(&store).unwrap());
    let expected = contents(&store);
    drop(store);
    (read_folder(dir.path()), expected)
}

fn index_of(dir: &Path) -> PathBuf {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let [index] = Vec::from_iter(entries.filter(|path| path.is_dir())).try_into().unwrap();
    index
}

#[test]
fn whatever_happens_to_a_file_beside_the_log_every_document_is_served() {
    let ((files, expected), mut random) = (closed_store(), fastrand::Rng::with_seed(1));
    let others: Vec<_> = files.keys().filter(|name| !name.starts_with('0')).collect();
    assert!(others.iter().any(|name| name.ends_with("/db")) && files.contains_key("seal"));
    for name in others {
        let mut changed = files.clone();
        changed.remove(name);
        assert_eq!(served_from(&changed), expected, "without {name}");
        changed.insert(name.clone(), Vec::new());
        assert_eq!(served_from(&changed), expected, "{name} emptied");
        // sled pads its file, and a flip in the padding would prove little.
        let used = files[name].iter().rposition(|byte| *byte > 1).map_or(0, |last| last + 1);
        for _ in 0..used.min(12) {
            let (mut changed, at) = (files.clone(), random.usize(..used));
            changed.get_mut(name).unwrap()[at] ^= 0x40;
            assert_eq!(served_from(&changed), expected, "{name} at {at}");
        }
    }
    let mut log_only = files.clone();
    log_only.retain(|name, _| name.starts_with('0'));
    assert_eq!(served_from(&log_only), expected);
}

#[test]
fn a_sealed_index_is_used_again_and_only_with_its_own_log() {
    let (files, expected) = closed_store();
    let dir = folder_with(&files);
    // An empty folder is no part of the seal's hash, and goes only if the index does.
    let witness = index_of(dir.path()).join("witness");
    fs::create_dir(&witness).unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert!(witness.exists() && contents(&store) == expected);

    store.database("one").unwrap().put(&[doc("later", &History::root([1; 16]), "x")]).unwrap();
    let later = contents(&store);
    drop(store);
    let mut old_index_and_new_log = files;
    old_index_and_new_log
        .extend(read_folder(dir.path()).into_iter().filter(|(name, _)| name.starts_with('0')));
    assert_eq!(served_from(&old_index_and_new_log), later);
}

#[test]
fn an_index_that_cannot_be_written_is_an_error_and_is_rebuilt() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let (database, large) = (store.database("d").unwrap(), "x".repeat(3 << 20));
    // sled keeps a large value in a file of its own here.
    fs::remove_dir(index_of(dir.path()).join("blobs")).unwrap();

    assert!(matches!(database.set_local("large", Some(large.as_bytes())), Err(StoreError::Io(_))));
    assert!(matches!(database.set_local("small", Some(b"1")), Err(StoreError::Io(_))));
    assert!(store.flush().is_err() && store.needs_reopening());
    drop((store, database));
    assert!(contents(&Store::open(dir.path()).unwrap())["d/_local/large"] == large);
}

#[test]
fn writes_beyond_what_the_index_holds_in_memory_come_back_in_order() {
    let (dir, root) = (tempfile::tempdir().unwrap(), History::root([1; 16]));
    let (on_disk, in_memory) = (
        Store::open(dir.path()).unwrap(),
        Store::on(std::sync::Arc::new(local_store::Memory::default())).unwrap(),
    );
    for store in [&on_disk, &in_memory] {
        let (database, mut random) = (store.database("d").unwrap(), fastrand::Rng::with_seed(1));
        for round in 0..24 {
            let mut ids = std::iter::repeat_with(|| format!("{:0500}", random.u32(..6_000)));
            let docs = ids.by_ref().take(400).map(|id| doc(&id, &root.child([round; 16]), "x"));
            database.put(&Vec::from_iter(docs)).unwrap();
            database.purge(&Vec::from_iter(ids.take(100).map(datastructure::DocId::new))).unwrap();
        }
    }
    assert!(fs::metadata(index_of(dir.path()).join("db")).unwrap().len() > 1 << 20);
    assert!(contents(&on_disk) == contents(&in_memory));
}

#[test]
fn a_second_process_and_a_newer_format_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert!(matches!(Store::open(dir.path()), Err(StoreError::InUse)));
    drop(store);
    fs::write(dir.path().join("format"), "3\n").unwrap();
    let before = read_folder(dir.path());
    assert!(matches!(Store::open(dir.path()), Err(StoreError::NewerFormat { found: 3 })));
    assert!(read_folder(dir.path()) == before);
}

#[test]
fn format_1_migrates_without_its_format_file_and_after_a_full_disk_locked_it_up() {
    let files = read_folder(Path::new(FORMAT_1));
    let expected = served_from(&files);
    assert!(expected.len() > 15 && expected.values().all(|text| !text.contains(crate::support::DAMAGED)));

    let mut changed = files.clone();
    changed.remove("format");
    assert_eq!(served_from(&changed), expected);
    changed.insert("index/snap.0000000000007000.generating".into(), Vec::new());
    assert_eq!(served_from(&changed), expected);
}

#[test]
fn format_1_without_its_index_or_beside_format_2_is_refused_untouched() {
    let files = read_folder(Path::new(FORMAT_1));
    let (mut no_index, mut both) = (files.clone(), closed_store().0);
    no_index.retain(|name, _| !name.starts_with("index/"));
    both.extend(files);
    for files in [no_index, both] {
        let dir = folder_with(&files);
        assert!(matches!(Store::open(dir.path()), Err(StoreError::Damaged(_))));
        assert!(read_folder(dir.path()) == files);
    }
}
