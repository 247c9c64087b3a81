//! Repairing what `verify` finds.

mod chunks;
mod give_up;

use crate::State;
use crate::catalog::Catalog;
use crate::catalog::listed_documents;
use crate::rounds::Rounds;
use futures_util::TryStreamExt;
use replicator::Peer;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use vault_fs::Trash;

use codec::{Piece, is_unencrypted};
use datastructure::{DocId, Entry, Metadata, Namespace, Node, Rev};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Cause, ContentKey, Kept, Problem, Round, Scope, Version, same_name};
use replicator::ports::{Presence, Replica};
use serde::{Deserialize, Serialize};

use self::chunks::ChunkRepair;
use self::give_up::{DEPTH, Fallback, is_real};
use super::verify::{Fault, Verifier, bad_objects, is_proven};
use crate::catalog::{histories, label};
use crate::{Error, Observer, quiet};

/// Repairs what [`VerifyRequest`](crate::VerifyRequest) finds, from the folder, the store, the trash or a backup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RepairRequest {
    /// A backup to take chunks from.
    pub backup: Option<PathBuf>,
    /// Ends the revisions whose metadata cannot be decrypted, and whatever they held is lost. Also ends documents
    /// with a wrong id that cannot be moved to the right one, and keeps their content in the trash.
    pub discard_unreadable: bool,
    /// Ends the revisions that an encrypted database holds unencrypted. They may be a very old vault's notes.
    #[serde(default)]
    pub discard_unencrypted: bool,
    /// Files to take as the server has them, if they are damaged beyond repair or have the wrong id.
    #[serde(default)]
    pub accept: Vec<String>,
}

impl RepairRequest {
    /// Whether to end a revision that cannot be read for this reason.
    fn discards(&self, cause: &str) -> bool {
        if is_unencrypted(cause) { self.discard_unencrypted } else { self.discard_unreadable }
    }

    fn accepts(&self, version: &Version) -> bool {
        self.accept.iter().any(|path| is_named(version, path))
    }
}

fn is_named(version: &Version, path: &str) -> bool {
    same_name(path, &label(version))
}

/// The answer to a [`RepairRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repaired {
    /// What was wrong, and no longer is.
    pub repaired: Vec<Problem>,
    /// What still is.
    pub remaining: Vec<Unrepaired>,
    /// The content of documents with a wrong id that were given up.
    #[serde(default)]
    pub kept: Vec<Kept>,
}

/// A problem that nothing here could repair.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unrepaired {
    /// The problem.
    #[serde(flatten)]
    pub problem: Problem,
    /// The newest revision of that file that can still be read.
    pub last_readable: Option<Rev>,
}

pub(crate) struct Repairer<'a> {
    pub catalog: &'a Catalog,
    pub peer: &'a Peer,
    pub root: &'a Path,
    pub rounds: &'a Rounds,
    pub state: &'a Arc<State>,
    pub trash: &'a Trash,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Repairer<'_> {
    pub async fn repair(&self, request: RepairRequest) -> Result<Repaired, Error> {
        self.rounds.ensure_writable()?;
        let _lock = self.rounds.lock().await;
        let round = self.rounds.begin(self.observer).await?;
        let verifier =
            Verifier { rounds: self.rounds, state: self.state, vault: self.vault, observer: self.observer };
        let fallback = Fallback { round: &round, state: self.state, vault: &**self.vault };
        // A round that may write revives chunks as it pulls, and those repairs would go unreported.
        let reading = self.rounds.begin_dry_run(self.observer).await?;
        let (verified, faults) = verifier.inspect(&reading, &listed_documents(&reading).await?).await?;
        round.pull_all().await?;
        let is_faulty = |path: &&String| {
            faults.iter().flat_map(|fault| &fault.version).any(|version| is_named(version, path))
        };
        if let Some(path) = request.accept.iter().find(|path| !is_faulty(path)) {
            self.catalog.document(path)?;
        }
        let target = |version: &Version| round.session().codec.doc_id(&version.file.path);
        let is_misaddressed = |fault: &&Fault| fault.problem.cause == Cause::Misaddressed;
        let overwritten = faults.iter().filter(is_misaddressed).map(|fault| fault.id.clone()).collect();
        let overwritten = self.ids_of_known_files(&round, overwritten).await?;
        let mut claims = HashMap::<_, u64>::new();
        for fault in faults.iter().filter(is_misaddressed).filter(|fault| !overwritten.contains(&fault.id)) {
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
        self.repair_content(&round, faults.iter().filter(is_content).collect(), request.backup.clone())
            .await?;
        let mut kept = Vec::new();
        for fault in &faults {
            match (&fault.problem.cause, &fault.version) {
                (Cause::Misaddressed, Some(version)) if overwritten.contains(&fault.id) => {
                    let (home, key) =
                        (self.state.whole_tree(&target(version))?, ContentKey::of(&version.file));
                    if !home.nodes().iter().filter_map(Node::file).any(|file| ContentKey::of(file) == key) {
                        kept.extend(round.keep_in_trash(std::slice::from_ref(version)).await?);
                    }
                    fallback.give_up(&fault.id, version.rev(), request.discard_unreadable).await?
                }
                (Cause::Misaddressed, Some(version)) => {
                    let may_conflict = request.accepts(version)
                        || round.session().codec.is_case_twin(&fault.id, &version.file.path);
                    // Which of several documents is the file is for the user to say.
                    let is_copied = (may_conflict || claims[&Some(target(version))] == 1)
                        && self.copy_home(&round, &fault.id, version, may_conflict).await?;
                    // An earlier revision that cannot be read may be a file that this id belongs to.
                    let tree = self.state.whole_tree(&fault.id)?;
                    if is_copied && tree.lineage(version.rev()).all(|node| node.file().is_some()) {
                        round.discard(&[(fault.id.clone(), version.rev().clone())]).await?;
                    } else if request.discard_unreadable {
                        kept.extend(round.keep_in_trash(std::slice::from_ref(version)).await?);
                        fallback.give_up(&fault.id, version.rev(), true).await?
                    }
                }
                // A new revision takes the place of the damaged one, so it must be the only leaf.
                (Cause::Undecodable(_), Some(_)) if self.state.tree(&fault.id)?.is_conflicted() => {}
                (Cause::Vanished | Cause::Undecodable(_), Some(version)) => {
                    drop(round.republish(vec![(fault.id.clone(), Metadata::clone(&version.file))]).await?)
                }
                (Cause::Damaged(_), Some(version))
                    if request.accepts(version)
                        && self.is_beyond_repair(&round, &fault.id, version).await? =>
                {
                    round.accept(&fault.id, version).await?
                }
                (Cause::Corrupted, Some(version)) => self.write_again(&round, &fault.id, version).await?,
                (Cause::Undecodable(cause), None) if request.discards(cause) => {
                    for leaf in self.state.tree(&fault.id)?.live_leaves() {
                        if matches!(&leaf.body, Some(Entry::Unreadable(own)) if own == cause) {
                            fallback.give_up(&fault.id, &leaf.rev, true).await?;
                        }
                    }
                }
                _ => {}
            }
        }
        self.rounds.run_until_settled(&round, Scope::Everything).await?;

        let mut suspects: Vec<_> = faults.iter().map(|fault| fault.id.clone()).collect();
        suspects.sort();
        suspects.dedup();
        let (_, left) = Verifier { observer: &quiet(), ..verifier }.inspect(&round, &suspects).await?;
        let unrepaired: HashSet<_> = left.iter().map(|fault| fault.id.clone()).collect();
        let is_repaired = |fault: &Fault| !unrepaired.contains(&fault.id);
        let repaired = faults.into_iter().filter(is_repaired).map(|fault| fault.problem).collect();
        let mut remaining = Vec::new();
        for Fault { id, problem, .. } in left {
            remaining.push(Unrepaired { last_readable: fallback.last_readable(&id).await?, problem });
        }
        remaining.extend(bad_objects(&round).map(|problem| Unrepaired { problem, last_readable: None }));
        Ok(Repaired { repaired, remaining, kept })
    }

    /// Those of the ids that belong to a file which this device has synced, or which their history shows.
    async fn ids_of_known_files(&self, round: &Round, ids: Vec<DocId>) -> Result<HashSet<DocId>, Error> {
        let mut known = HashSet::new();
        for (id, tree) in histories(round.session(), self.state, ids, DEPTH).await? {
            if self.state.record(&id)?.synced.is_some()
                || tree.nodes().iter().any(|node| is_real(round, &id, node))
            {
                known.insert(id);
            }
        }
        Ok(known)
    }

    /// Only a piece whose id is right is ever sent, so any source may be tried.
    async fn repair_content(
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

        let (mut repair, mut trashed) = (ChunkRepair::new(round, wanted), HashMap::<_, Vec<_>>::new());
        for copy in self.trash.files() {
            trashed.entry(Path::new(&copy).file_name().map(OsStr::to_owned)).or_default().push(copy);
        }
        for (_, Version { file, .. }) in &versions {
            if let Some(bytes) = self.state.base(ContentKey::of(file))? {
                repair.offer_content(file, bytes.len() as u64, &bytes[..]).await?;
            }
            let Ok(path) = file.vault_path() else { continue };
            if let (Ok(Some(found)), Ok(source)) = (self.vault.probe(&path), self.vault.open(&path)) {
                repair.offer_content(file, found.stat.size, source).await?;
            }
            // A file of that name in any folder will do, since it may have been moved.
            let name = Path::new(path.as_str()).file_name().map(OsStr::to_owned);
            for copy in trashed.get(&name).into_iter().flatten() {
                if let Ok((size, source)) =
                    File::open(self.root.join(copy)).and_then(|source| Ok((source.metadata()?.len(), source)))
                {
                    repair.offer_content(file, size, source).await?;
                }
            }
        }
        let codec = &round.session().codec;
        for id in repair.wanted.clone() {
            if let Some(chunk) = self.state.chunk(&id)?.filter(|chunk| codec.chunk_matches(&id, chunk)) {
                repair.offer(Piece { id, chunk }).await?;
            }
        }
        if let Some(backup) = backup {
            repair.offer_backup(&backup, self.peer.options().secrets).await?;
        }
        repair.push().await?;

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

    /// Whether the server's copy is still damaged, and the file here is not about to replace it.
    async fn is_beyond_repair(&self, round: &Round, id: &DocId, version: &Version) -> Result<bool, Error> {
        let is_here = self.state.record(id)?.synced.is_some_and(|synced| synced.rev == *version.rev());
        Ok(!is_here
            && round.server_only().check(vec![version.file.clone()]).await?.iter().all(Result::is_err))
    }

    /// Copies a document to the id that its path gives, if that is free or `may_conflict`. Tells whether that id now
    /// has a copy.
    async fn copy_home(
        &self,
        round: &Round,
        source: &DocId,
        version: &Version,
        may_conflict: bool,
    ) -> Result<bool, Error> {
        let (session, file) = (round.session(), &version.file);
        let path = file
            .vault_path()
            .ok()
            .filter(|path| file.namespace() == Namespace::Vault && self.vault.exclusion(path).is_none());
        let Some(path) = path.filter(|_| !self.state.tree(source).is_ok_and(|tree| tree.is_conflicted()))
        else {
            return Ok(false);
        };
        // The replica may have taken it in while unencrypted documents were accepted.
        let original = session.leaves(vec![source.clone()])?.try_concat().await?;
        if !original.iter().any(|leaf| leaf.rev() == version.rev() && leaf.body.as_file().is_some()) {
            return Ok(false);
        }
        let target = self.catalog.id_of(&path)?;
        if session.lookup_all(std::slice::from_ref(&target)).await? == [Presence::Absent] {
            round.republish(vec![(target.clone(), Metadata::clone(file))]).await?;
        }
        let leaves = session.leaves(vec![target.clone()])?.try_concat().await?;
        let live: Vec<_> = leaves.into_iter().filter(|leaf| !leaf.tombstone).map(|leaf| leaf.body).collect();
        let is_a_copy = |copy: &Metadata| {
            !copy.deleted && copy.path == file.path && ContentKey::of(copy) == ContentKey::of(file)
        };
        Ok(match may_conflict {
            true if !live.iter().filter_map(Entry::as_file).any(is_a_copy) => {
                round.add_side(&target, Metadata::clone(file)).await?
            }
            true => true,
            false => matches!(&live[..], [Entry::File(copy)] if is_a_copy(copy)),
        })
    }

    /// Moves a corrupted file to `trash/kept`, if the server's copy is sound, so that the next run fetches it.
    async fn write_again(&self, round: &Round, id: &DocId, version: &Version) -> Result<(), Error> {
        let Some(synced) = self.state.record(id)?.synced else { return Ok(()) };
        let now = || Some(self.vault.probe(&synced.path).ok()??.stat);
        let Some(stat) = synced.stat.or_else(now) else { return Ok(()) };
        let checked = round.server_only().check(vec![version.file.clone()]).await?.pop().and_then(Result::ok);
        let is_proven = checked.is_some_and(|checked| is_proven(round, version, checked));
        if is_proven {
            // The merge base may have been saved from the same wrong bytes.
            self.state.forget_base(ContentKey::of(&version.file))?;
        }
        if is_proven || round.digests(vec![version.file.clone()]).await? == [Ok(synced.digest)] {
            // The record goes first, so that the gap is never taken for a deletion.
            self.state.set_record(id, &reconciler::Record { left_out: true, ..Default::default() })?;
            self.state.flush()?;
            let _ = round.edit(id, Some((synced.path, stat)), None, reconciler::Origin::Base)?;
        }
        Ok(())
    }
}
