//! A vault in each format of the store, and its backup, which every later release must open whole, with no server.
//!
//! The vault has a conflict whose other side was never on its disk, a file that cannot be sent, a deleted note, and
//! an attachment whose first version was collected.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use livesync::*;
use reconciler::ContentKey;
use reconciler::ports::Ledger;
use replicator::ports::Replica;
use tempfile::{NamedTempFile, TempDir};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const VAULTS: [&str; 2] = ["vault-1", "vault-2"];
const BASE: &str = "first\n\nsecond\n\nthird\n";
const MINE: &str = "first\n\nlaptop\n\nthird\n";
const THEIRS: &str = "first\n\nphone\n\nthird\n";

fn copy_of(fixture: &str) -> TempDir {
    let (source, copy) = (Path::new(FIXTURES).join(fixture), tempfile::tempdir().unwrap());
    for entry in walkdir::WalkDir::new(&source).min_depth(1).into_iter().map(Result::unwrap) {
        let target = copy.path().join(entry.path().strip_prefix(&source).unwrap());
        if entry.file_type().is_dir() {
            fs::create_dir(target)
        } else {
            fs::copy(entry.path(), target).map(drop)
        }
        .unwrap();
    }
    copy
}

fn replace_in(file: &Path, old: &str, new: &str) {
    fs::write(file, fs::read_to_string(file).unwrap().replacen(old, new, 1)).unwrap();
}

async fn read(client: &Client, path: &str, rev: Option<Rev>) -> String {
    let file = NamedTempFile::new().unwrap();
    client
        .call(
            ReadRequest {
                path: path.to_owned(),
                rev: rev.map(|rev| rev.to_string()),
                unchecked: false,
                into: file.path().to_owned(),
            },
            &quiet(),
        )
        .await
        .unwrap();
    fs::read_to_string(file).unwrap()
}

async fn unpack(backup: &TempDir) -> Result<BTreeMap<String, String>, Error> {
    let (folder, secrets) = (
        backup.path().join("files"),
        Credentials { passphrase: Some("fixture passphrase".into()), ..Credentials::default() },
    );
    let report = restore_to_folder(
        &backup.path().join("notes.lsbackup"),
        &folder,
        &secrets,
        &Default::default(),
        &quiet(),
    )
    .await?;
    assert_eq!(report.problems, []);
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    Ok(files
        .map(|file| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap()))
        .collect())
}

#[tokio::test]
async fn the_vault_opens_with_its_files_its_conflict_and_its_pending_path() {
    for fixture in VAULTS {
        check_client(&copy_of(fixture)).await;
    }
}

async fn check_client(vault: &TempDir) {
    let client = Client::open(vault.path(), Credentials::default()).unwrap();
    let status = client.call(StatusRequest, &quiet()).await.unwrap();
    assert_eq!(status.problems, [Cause::Conflict.at("Conflict.md"), Cause::NotUtf8.at("Latin.md")]);
    assert!(status.encrypted && status.changes.is_empty() && !status.unfinished);
    assert_eq!(read(&client, "Plain.md", None).await, "A plain note.\n");
    assert_eq!(read(&client, "Scan.png", None).await, "The second scan.");

    let conflicts = client.call(ConflictsRequest { path: None, diff: false }, &quiet()).await.unwrap();
    assert_eq!(conflicts[0].sides.len(), 2);
    for Side { rev, mine, .. } in &conflicts[0].sides {
        assert_eq!(read(&client, "Conflict.md", Some(rev.clone())).await, if *mine { MINE } else { THEIRS });
    }
}

#[test]
fn the_state_has_its_records_merge_bases_and_collected_chunks() {
    for vault in VAULTS.map(copy_of) {
        check_state(&vault);
        // Without the seal, everything comes from the log.
        fs::remove_file(vault.path().join(".livesync/store/seal")).unwrap();
        check_state(&vault);
    }
}

fn check_state(vault: &TempDir) {
    let state = State::new(local_store::Store::open(&vault.path().join(".livesync/store")).unwrap()).unwrap();
    assert_eq!(state.records().unwrap().iter().filter(|(_, record)| record.synced.is_some()).count(), 3);
    assert_eq!(state.pending().unwrap().len(), 2);

    let mut bases = Vec::new();
    for id in state.changed_since(0).unwrap().0 {
        for node in state.tree(&id).unwrap().nodes() {
            let entry = state.entry(&id, &node.rev).unwrap().unwrap();
            bases.extend(entry.as_file().and_then(|file| state.base(ContentKey::of(file)).unwrap()));
        }
    }
    assert!([BASE, MINE].iter().all(|text| bases.contains(&text.as_bytes().to_vec())));

    let mut collected = Vec::new();
    state.search_collected(&|_| true, &mut |piece| collected.push(piece.chunk.data)).unwrap();
    // "The first scan." in Base64.
    assert_eq!(collected, ["VGhlIGZpcnN0IHNjYW4u"]);
}

#[test]
fn a_newer_vault_or_store_is_refused() {
    for (file, old, new) in
        [("config.toml", "format = 1", "format = 2\nlater = true"), ("store/format", "1", "3")]
    {
        let vault = copy_of("vault-1");
        replace_in(&vault.path().join(STATE_DIR).join(file), old, new);
        let refusal = Client::open(vault.path(), Credentials::default()).err();
        assert_eq!(refusal.map(|error| error.kind()), Some(ErrorKind::NewerFormat), "{file}");
    }
}

#[tokio::test]
async fn the_backup_opens_whole() {
    let files = unpack(&copy_of("backup-1")).await.unwrap();
    let expected = [
        ("Conflict (conflict 319fce92).md", MINE),
        ("Conflict.md", THEIRS),
        ("Plain.md", "A plain note.\n"),
        ("Scan.png", "The second scan."),
    ];
    assert_eq!(Vec::from_iter(files.iter().map(|(path, text)| (&**path, &**text))), expected);
}

#[tokio::test]
async fn a_newer_backup_is_refused() {
    let backup = copy_of("backup-1");
    replace_in(&backup.path().join("notes.lsbackup"), "livesync-backup 1", "livesync-backup 2");
    assert_eq!(unpack(&backup).await.unwrap_err().kind(), ErrorKind::NewerFormat);
}
