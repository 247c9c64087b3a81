use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use codec::{Piece, is_unencrypted};
use datastructure::{DocId, Entry, Metadata, Namespace, Rev};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Cause, ContentKey, Problem, Round, Scope, Version, live_versions};
use replicator::ports::{Presence, Replica, Wanted};
use serde::{Deserialize, Serialize};

use super::mender::Mender;
use super::verify::Fault;
use crate::history::histories;
use crate::{Client, Error, Observer, quiet};

/// How far back to look for a revision that can be read.
const OFFER_DEPTH: usize = 20;

/// Mends what [`VerifyRequest`](crate::VerifyRequest) finds, from the folder, the store, the trash or a backup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RepairRequest {
    /// A backup to take chunks from.
    pub backup: Option<PathBuf>,
    /// Ends the revisions whose metadata cannot be decrypted. Whatever they held is lost.
    pub discard_unreadable: bool,
    /// Ends the revisions that an encrypted database holds unencrypted. They may be a very old vault's notes.
    #[serde(default)]
    pub discard_unencrypted: bool,
}

impl RepairRequest {
    /// Whether to end a revision that cannot be read for this reason.
    fn discards(&self, cause: &str) -> bool {
        if is_unencrypted(cause) { self.discard_unencrypted } else { self.discard_unreadable }
    }
}

/// The answer to a [`RepairRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repaired {
    /// What was wrong, and no longer is.
    pub repaired: Vec<Problem>,
    /// What still is.
    pub remaining: Vec<Unrepaired>,
}

/// A problem that nothing here could mend.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unrepaired {
    /// The problem.
    #[serde(flatten)]
    pub problem: Problem,
    /// The newest revision of that file that can still be read.
    pub last_readable: Option<Rev>,
}

impl Client {
    /// See [`RepairRequest`].
    pub async fn repair(&self, request: RepairRequest, observer: &Observer) -> Result<Repaired, Error> {
        self.ensure_writable()?;
        let _turn = self.turn.lock().await;
        let round = self.begin(self.round_options(observer)?).await?;
        let ids = self.listed_documents(&round).await?;
        let (verified, faults) = self.inspect(&round, &ids, observer).await?;
        let target = |version: &Version| round.session().codec.doc_id(&version.file.path);
        let mut claims = HashMap::<_, u64>::new();
        for fault in faults.iter().filter(|fault| fault.problem.cause == Cause::Misaddressed) {
            *claims.entry(fault.version.as_ref().map(target)).or_default() += 1;
        }
        let misaddressed: u64 = claims.values().sum();
        if misaddressed > 3 && misaddressed * 2 > verified.files {
            return Err(Error::Precondition(
                "most documents have the wrong id, which means wrong settings and not damage".to_owned(),
            ));
        }

        let is_content =
            |fault: &&Fault| matches!(fault.problem.cause, Cause::MissingChunk(_) | Cause::Damaged(_));
        self.mend_content(&round, faults.iter().filter(is_content).collect(), request.backup.clone()).await?;
        for fault in &faults {
            match (&fault.problem.cause, &fault.version) {
                // Which of several documents is the file is for the user to say.
                (Cause::Misaddressed, Some(version)) if claims[&Some(target(version))] == 1 => {
                    self.readdress(&round, &fault.id, version).await?
                }
                // A new revision takes the place of the damaged one, so it must be the only leaf.
                (Cause::Undecodable(_), Some(_)) if self.state.tree(&fault.id)?.is_conflicted() => {}
                (Cause::Vanished | Cause::Undecodable(_), Some(version)) => {
                    drop(round.republish(vec![(fault.id.clone(), Metadata::clone(&version.file))]).await?)
                }
                (Cause::Decayed, Some(version)) => self.write_again(&round, &fault.id, version).await?,
                (Cause::Undecodable(cause), None) if request.discards(cause) => {
                    self.discard_unreadable(&round, &fault.id, &request).await?
                }
                _ => {}
            }
        }
        self.run_until_settled(&round, Scope::Everything).await?;

        let mut suspects: Vec<_> = faults.iter().map(|fault| fault.id.clone()).collect();
        suspects.sort();
        suspects.dedup();
        let (_, left) = self.inspect(&round, &suspects, &quiet()).await?;
        let unmended: HashSet<_> = left.iter().map(|fault| fault.id.clone()).collect();
        let is_mended = |fault: &Fault| !unmended.contains(&fault.id);
        let repaired = faults.into_iter().filter(is_mended).map(|fault| fault.problem).collect();
        let mut remaining = Vec::new();
        for Fault { id, problem, .. } in left {
            remaining.push(Unrepaired { last_readable: self.last_readable(&round, id).await?, problem });
        }
        Ok(Repaired { repaired, remaining })
    }

    /// Only a piece whose id is right is ever sent, so any source may be tried.
    async fn mend_content(
        &self,
        round: &Round,
        faults: Vec<&Fault>,
        backup: Option<PathBuf>,
    ) -> Result<(), Error> {
        let versions: Vec<_> =
            faults.iter().filter_map(|fault| Some((&fault.id, fault.version.as_ref()?))).collect();
        let wanted: HashSet<_> =
            versions.iter().flat_map(|(_, version)| version.file.chunks()).cloned().collect();
        round.revive(wanted.iter().cloned().collect()).await?;

        let (mut mender, mut trashed) = (Mender::new(round, wanted), HashMap::<_, Vec<_>>::new());
        for copy in self.folder.trashed() {
            trashed.entry(Path::new(&copy).file_name().map(OsStr::to_owned)).or_default().push(copy);
        }
        for (_, Version { file, .. }) in &versions {
            if let Some(bytes) = self.state.base(ContentKey::of(file))? {
                mender.offer_content(file, bytes.len() as u64, &bytes[..]).await?;
            }
            let Ok(path) = file.vault_path() else { continue };
            let own = self.folder.probe(&path).ok().flatten().map(|_| path.as_str());
            // A file of that name in any folder will do, since it may have been moved.
            let name = Path::new(path.as_str()).file_name().map(OsStr::to_owned);
            let in_trash = trashed.get(&name).into_iter().flatten().map(String::as_str);
            for copy in own.into_iter().chain(in_trash).collect::<Vec<_>>() {
                if let Ok((size, source)) =
                    File::open(self.root.join(copy)).and_then(|source| Ok((source.metadata()?.len(), source)))
                {
                    mender.offer_content(file, size, source).await?;
                }
            }
        }
        let codec = &round.session().codec;
        for id in mender.wanted.clone() {
            if let Some(chunk) = self.state.chunk(&id)?.filter(|chunk| codec.chunk_matches(&id, chunk)) {
                mender.offer(Piece { id, chunk }).await?;
            }
        }
        if let Some(backup) = backup {
            mender.offer_backup(&backup, self.credentials.secrets()).await?;
        }
        mender.send().await?;

        // Another splitter's chunks cannot be made again, but the file here can be published afresh.
        let checked = round
            .server_only()
            .check(versions.iter().map(|(_, version)| version.file.clone()).collect())
            .await?;
        for ((id, version), checked) in versions.into_iter().zip(checked) {
            let synced = self.state.record(id)?.synced.filter(|synced| synced.rev == *version.rev());
            if synced.is_some_and(|synced| !checked.is_ok_and(|checked| checked.digest == synced.digest)) {
                round.upload_again(id)?;
            }
        }
        Ok(())
    }

    /// Copies a document to the id that its path gives, and only then ends the original.
    async fn readdress(&self, round: &Round, source: &DocId, version: &Version) -> Result<(), Error> {
        let (session, file) = (round.session(), &version.file);
        let path = file
            .vault_path()
            .ok()
            .filter(|path| file.namespace() == Namespace::Vault && self.folder.exclusion(path).is_none());
        let Some(path) = path.filter(|_| !self.state.tree(source).is_ok_and(|tree| tree.is_conflicted()))
        else {
            return Ok(());
        };
        // The replica may have taken it in while unencrypted documents were accepted.
        let original = session.remote.fetch(&[(source.clone(), Wanted::Leaves)], false).await?;
        let is_trusted = |leaf| matches!(session.decode_or_set_aside(leaf).body, Entry::File(_));
        if !original.into_iter().filter(|leaf| leaf.rev() == version.rev()).any(is_trusted) {
            return Ok(());
        }
        let target = self.id_of(&path)?;
        if session.remote.lookup(std::slice::from_ref(&target)).await? == [Presence::Absent] {
            round.republish(vec![(target.clone(), Metadata::clone(file))]).await?;
        }
        let leaves = session.remote.fetch(&[(target, Wanted::Leaves)], false).await?;
        let live: Vec<_> = leaves
            .into_iter()
            .filter(|leaf| !leaf.tombstone)
            .map(|leaf| session.decode_or_set_aside(leaf).body)
            .collect();
        let is_a_copy = |copy: &Metadata| {
            !copy.deleted && copy.path == file.path && ContentKey::of(copy) == ContentKey::of(file)
        };
        if matches!(&live[..], [Entry::File(copy)] if is_a_copy(copy)) {
            round.discard(&[(source.clone(), version.rev().clone())]).await?;
        }
        Ok(())
    }

    /// Moves a decayed file to the trash for good, if the server's copy is sound, so that the next run fetches it.
    async fn write_again(&self, round: &Round, id: &DocId, version: &Version) -> Result<(), Error> {
        let Some((stat, synced)) =
            self.state.record(id)?.synced.and_then(|synced| Some((synced.stat?, synced)))
        else {
            return Ok(());
        };
        if round.digests(vec![version.file.clone()]).await? == [Ok(synced.digest)] {
            // The record goes first, so that the gap is never taken for a deletion.
            self.state.set_record(id, &reconciler::Record { left_out: true, ..Default::default() })?;
            self.state.flush()?;
            let _ = round.edit(id, Some((synced.path, stat)), None, reconciler::Origin::Shown)?;
        }
        Ok(())
    }

    async fn discard_unreadable(
        &self,
        round: &Round,
        id: &DocId,
        request: &RepairRequest,
    ) -> Result<(), Error> {
        let tree = self.state.tree(id)?;
        let unreadable = tree
            .live_leaves()
            .into_iter()
            .filter(|leaf| matches!(&leaf.body, Some(Entry::Unreadable(cause)) if request.discards(cause)));
        let leaves: Vec<_> = unreadable.map(|leaf| (id.clone(), leaf.rev.clone())).collect();
        let synced = self.state.record(id)?.synced;
        let here = synced.filter(|synced| !matches!(self.folder.probe(&synced.path), Ok(None)));
        let is_alone = live_versions(&tree).is_empty();
        let readable = if is_alone { self.last_readable(round, id.clone()).await? } else { None };
        // The file here may be the only copy of a revision that can no longer be read.
        let is_here_newest = here.is_some_and(|synced| match &readable {
            Some(rev) => synced.rev.generation() > rev.generation(),
            None => is_alone || leaves.iter().any(|(_, rev)| *rev == synced.rev),
        });
        if is_here_newest {
            round.upload_again(id)?;
            self.state.flush()?;
        } else if let Some(rev) = readable
            && let Some(Entry::File(file)) = self.state.entry(id, &rev)?
        {
            // A tombstone alone would delete the file on every device, so its last readable state goes on top.
            round.republish(vec![(id.clone(), file)]).await?;
            round.discard(leaves.get(1..).unwrap_or_default()).await?;
            return Ok(());
        }
        round.discard(&leaves).await?;
        Ok(())
    }

    async fn last_readable(&self, round: &Round, id: DocId) -> Result<Option<Rev>, Error> {
        for (_, tree) in histories(round.session(), &self.state, vec![id], OFFER_DEPTH).await? {
            let ancestors = tree
                .winner()
                .into_iter()
                .flat_map(|winner| tree.lineage(&winner.rev).skip(1).take(OFFER_DEPTH));
            let versions: Vec<_> = ancestors
                .filter_map(|node| Version::of(&tree, node))
                .filter(|version| !version.file.deleted)
                .collect();
            for version in versions {
                if round.digests(vec![version.file.clone()]).await?.iter().all(Result::is_ok) {
                    return Ok(Some(version.rev().clone()));
                }
            }
        }
        Ok(None)
    }
}
