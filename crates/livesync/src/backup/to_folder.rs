//! Turning a backup into plain files, with no server. It goes through the planner of a pull-only clone.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use codec::Format;
use datastructure::{DocId, Entry, Fields, RemoteDoc, Rev, Seq};
use local_store::Store;
use reconciler::{Mode, Reconciler, Report, RoundOptions, Scope, Settings};
use replicator::ports::{Changes, DatabaseInfo, Presence, Rejection, Remote, Replica, Wanted};
use replicator::task::blocking;
use replicator::{Device, Membership, Peer, PeerOptions, Refusal, RemoteError, Session, Survey};
use vault_fs::{Folder, STATE_DIR, Selection, platform};

use super::to_database::next_leaves;
use super::{Item, Reader};
use crate::{Credentials, Error, Observer, State, now_ms};

/// Writes a backup's current files, hidden ones too, into `dir`, which must be empty or absent. Each other side
/// of a conflict becomes a conflict copy. `accept_unencrypted` is as in [`Config`](crate::Config).
pub async fn restore_to_folder(
    backup: &Path,
    dir: &Path,
    credentials: &Credentials,
    accept_unencrypted: bool,
    observer: &Observer,
) -> Result<Report, Error> {
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Precondition(format!("{} is not empty", dir.display())));
    }
    let path = backup.to_owned();
    let (survey, is_encrypted) = blocking(move || survey(&path)).await?;
    let mut format =
        survey.preferred().map_or(Ok(Format::default()), Format::from_tweaks).map_err(Refusal::from)?;
    format.encrypt |= is_encrypted;
    format.nfc = survey.judge(&format)?.nfc;
    codec::Codec::new(format.clone(), credentials.secrets(), None)?;

    let scratch = dir.join(STATE_DIR);
    fs::create_dir_all(&scratch)
        .and_then(|()| platform::make_private(&scratch))
        .map_err(Error::at(&scratch))?;
    let membership = Membership {
        identity: survey.identity(),
        format,
        proof: None,
        marker: None,
        marker_token: None,
        witnesses: Vec::new(),
    };
    let report = unpack(backup, dir, membership, credentials, accept_unencrypted, observer).await;
    fs::remove_dir_all(&scratch).map_err(Error::at(&scratch))?;
    report
}

/// The control documents, and whether anything is encrypted. Reading to the end also checks the file.
fn survey(backup: &Path) -> Result<(Survey, bool), Error> {
    let (mut survey, mut version, mut is_encrypted) = (Survey::default(), None::<RemoteDoc>, false);
    for item in Reader::open(backup)? {
        match item? {
            Item::Local(doc) if doc.get("_id") == Some(&DocId::MILESTONE.into()) => {
                survey.milestone = serde_json::from_value(doc.into()).ok()
            }
            Item::Local(doc) => survey.parameters = serde_json::from_value(doc.into()).ok(),
            Item::Leaf(doc) if doc.id.as_str() == DocId::VERSION && !doc.tombstone => {
                version = version.filter(|winner| winner.rev() > doc.rev()).or(Some(doc));
            }
            Item::Leaf(doc) | Item::Ancestor(doc) => is_encrypted |= doc.body.0.contains_key("e_"),
        }
    }
    survey.version = version.map(|doc| doc.body.0);
    Ok((survey, is_encrypted))
}

async fn unpack(
    backup: &Path,
    dir: &Path,
    membership: Membership,
    credentials: &Credentials,
    accept_unencrypted: bool,
    observer: &Observer,
) -> Result<Report, Error> {
    let state = Arc::new(State::new(Store::open(&dir.join(STATE_DIR).join("store"))?)?);
    state.set_membership(&membership)?;
    let device = Device { node: String::new(), name: String::new(), vault: String::new() };
    let session = Peer::new(
        Arc::new(NoServer),
        state.clone(),
        PeerOptions { device, secrets: credentials.secrets(), all_chunks: true },
    )
    .accepting_unencrypted(accept_unencrypted)
    .reader()?;
    let (reader, loading) = (Reader::open(backup)?, session.clone());
    blocking(move || load(reader, &loading)).await?;

    let selection = Selection { hidden: true, ..Selection::default() };
    let folder = Arc::new(Folder::open(dir, selection).map_err(reconciler::Error::from)?);
    let options =
        RoundOptions { mode: Mode::PullOnly, progress: observer.clone(), ..RoundOptions::new(now_ms(), 0) };
    let round = Reconciler::new(folder, state, Settings::default()).round(session, options);
    round.unfold_conflicts()?;
    Ok(round.run(Scope::Everything).await?)
}

fn load(mut reader: Reader, session: &Session) -> Result<(), Error> {
    let (mut decrypted, mut failed) = (0, 0);
    while let Some(batch) = next_leaves(&mut reader)? {
        let mut docs = Vec::new();
        for doc in batch {
            let is_secret = doc.body.0.contains_key("e_");
            let doc = session.decode_or_set_aside(doc);
            *(if matches!(doc.body, Entry::Unreadable(_)) { &mut failed } else { &mut decrypted }) +=
                u64::from(is_secret);
            docs.push(doc);
        }
        if failed > 0 && decrypted == 0 {
            return Err(Refusal::WrongPassphrase.into());
        }
        session.replica.put(&docs)?;
    }
    Ok(())
}

/// A remote that has nothing to add to the backup.
struct NoServer;

#[async_trait]
impl Remote for NoServer {
    async fn info(&self) -> Result<DatabaseInfo, RemoteError> {
        Ok(DatabaseInfo::default())
    }

    async fn changes(&self, since: &Seq, _: usize, _: Option<Duration>) -> Result<Changes, RemoteError> {
        Ok(Changes { rows: Vec::new(), last_seq: since.clone(), has_more: false })
    }

    async fn list(&self, _: &str, _: Option<&str>, _: usize) -> Result<Vec<(DocId, Rev)>, RemoteError> {
        Ok(Vec::new())
    }

    async fn lookup(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        Ok(vec![Presence::Absent; ids.len()])
    }

    async fn fetch(&self, _: &[(DocId, Wanted)], _: bool) -> Result<Vec<RemoteDoc>, RemoteError> {
        Ok(Vec::new())
    }

    async fn store(&self, _: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError> {
        Err(RemoteError::NoDatabase)
    }

    async fn get(&self, _: &str) -> Result<Option<Fields>, RemoteError> {
        Ok(None)
    }

    async fn put(&self, _: &str, _: &Fields) -> Result<bool, RemoteError> {
        Err(RemoteError::NoDatabase)
    }
}
