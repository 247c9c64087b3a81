use std::collections::HashMap;
use std::sync::Arc;

use datastructure::{DocId, Entry, Namespace};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Cause, Checked, Digest, Phase, Problem, Progress, Round, Synced, Version};
use replicator::ports::{Presence, Replica};
use replicator::task::blocking;
use serde::{Deserialize, Serialize};

use crate::catalog::{label, listed_documents};
use crate::rounds::Rounds;
use crate::{Error, Observer, State};

const FILES_AT_ONCE: usize = 5_000;

/// Reads every current file from the server, and checks it, the local store and the folder. It changes neither the
/// server nor the folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VerifyRequest;

/// The answer to a [`VerifyRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verified {
    /// The versions that were read.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// What is wrong.
    pub problems: Vec<Problem>,
    /// What is odd, but harms no file: a path and a remark.
    pub remarks: Vec<(String, String)>,
}

/// A problem, with what a repair needs to know of it.
pub(crate) struct Fault {
    pub id: DocId,
    /// Absent if the metadata itself cannot be read.
    pub version: Option<Version>,
    pub problem: Problem,
}

pub(crate) struct Verifier<'a> {
    pub rounds: &'a Rounds,
    pub state: &'a Arc<State>,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Verifier<'_> {
    pub async fn verify(&self, _: VerifyRequest) -> Result<Verified, Error> {
        let _lock = self.rounds.lock().await;
        let round = self.rounds.begin_dry_run(self.observer).await?;
        let state = self.state.clone();
        blocking(move || state.check()).await?;
        let ids = listed_documents(&round).await?;
        let (mut verified, faults) = self.inspect(&round, &ids).await?;
        verified.problems = faults.into_iter().map(|fault| fault.problem).collect();
        verified.problems.extend(bad_objects(&round));
        Ok(verified)
    }

    pub(crate) async fn inspect(
        &self,
        round: &Round,
        ids: &[DocId],
    ) -> Result<(Verified, Vec<Fault>), Error> {
        let (mut verified, mut faults) = (Verified::default(), Vec::new());
        for (batch, ids_now) in ids.chunks(FILES_AT_ONCE).enumerate() {
            (self.observer)(Progress {
                phase: Phase::Checking,
                done: (batch * FILES_AT_ONCE) as u64,
                total: ids.len() as u64,
            });
            let versions = self.inspect_metadata(round, ids_now, &mut verified, &mut faults).await?;
            let files = versions.iter().map(|(_, version)| version.file.clone()).collect();
            let mut synced = HashMap::new();
            for ((id, version), checked) in versions.into_iter().zip(round.server_only().check(files).await?)
            {
                (verified.files, verified.bytes) =
                    (verified.files + 1, verified.bytes.saturating_add(version.file.size));
                let known = self
                    .state
                    .record(&id)?
                    .synced
                    .filter(|synced| synced.rev == *version.rev() && synced.digest != Digest::Unknown);
                let cause = match checked {
                    Err(cause) => Some(cause),
                    Ok(checked) if known.as_ref().is_some_and(|synced| synced.digest != checked.digest) => {
                        Some(match is_proven(round, &version, checked) {
                            // This device read it while it was damaged.
                            true => Cause::Corrupted,
                            false => {
                                Cause::Damaged("it is not what this device once read or sent".to_owned())
                            }
                        })
                    }
                    Ok(checked) => {
                        let remark =
                            "no chunk matches its id: another tool chose the ids, or the content was altered";
                        verified
                            .remarks
                            .extend(checked.has_foreign_ids.then(|| (label(&version), remark.to_owned())));
                        None
                    }
                };
                let known = known.filter(|known| known.stat.is_some() && cause != Some(Cause::Corrupted));
                synced.extend(known.map(|known| (id.clone(), (known, version.clone()))));
                faults.extend(cause.map(|cause| Fault {
                    problem: cause.at(label(&version)),
                    id,
                    version: Some(version),
                }));
            }
            let vault = self.vault.clone();
            let fault = move |(id, (synced, version))| {
                Some(Fault {
                    problem: corruption(&*vault, &synced)?.at(&synced.path),
                    id,
                    version: Some(version),
                })
            };
            faults.extend(blocking(move || synced.into_iter().filter_map(fault).collect::<Vec<_>>()).await);
        }
        faults.sort_by(|one, other| one.problem.path.cmp(&other.problem.path));
        verified.remarks.sort();
        Ok((verified, faults))
    }

    /// Checks each live leaf's metadata, and returns those that have content.
    async fn inspect_metadata(
        &self,
        round: &Round,
        ids: &[DocId],
        verified: &mut Verified,
        faults: &mut Vec<Fault>,
    ) -> Result<Vec<(DocId, Version)>, Error> {
        let (session, mut versions) = (round.session(), Vec::new());
        for (id, presence) in ids.iter().zip(session.lookup_all(ids).await?) {
            let tree = self.state.tree(id)?;
            for leaf in tree.live_leaves() {
                if let Some(Entry::Unreadable(cause)) = &leaf.body {
                    let problem = Cause::Undecodable(cause.clone()).at(self.state.known_path(id)?);
                    faults.push(Fault { id: id.clone(), version: None, problem });
                }
                let Some(version) = Version::of(&tree, leaf).filter(|version| !version.file.deleted) else {
                    continue;
                };
                let cause = match version.file.vault_path() {
                    _ if session.is_damaged_on_server(id, version.rev()) => {
                        Some(Cause::Undecodable(codec::DecodeError::DamagedOnServer.to_string()))
                    }
                    _ if presence == Presence::Absent => Some(Cause::Vanished),
                    Err(error) if version.file.namespace() == Namespace::Vault => {
                        Some(Cause::BadPath(error.to_string()))
                    }
                    _ => (!session.codec.is_addressed(id, &version.file.path)).then_some(Cause::Misaddressed),
                };
                if let Some(cause) = cause {
                    // As in a sync, the file to name is the one whose id was taken.
                    let owner = self.state.record(id)?.synced.filter(|_| cause == Cause::Misaddressed);
                    let path = owner.map_or_else(|| label(&version), |synced| synced.path.to_string());
                    faults.push(Fault {
                        id: id.clone(),
                        problem: cause.at(path),
                        version: Some(version.clone()),
                    });
                }
                if session.codec.format().encrypt && !codec::inline_pieces(&version.file).is_empty() {
                    verified.remarks.push((
                        label(&version),
                        "it is in the legacy form, which the server holds unencrypted".to_owned(),
                    ));
                }
                versions.push((id.clone(), version));
            }
        }
        Ok(versions)
    }
}

/// The objects of a bucket that the round could not read.
pub(super) fn bad_objects(round: &Round) -> impl Iterator<Item = Problem> + use<> {
    round.session().flaws().into_iter().map(|flaw| Cause::BadObject(flaw.reason).at(flaw.name))
}

/// Whether the content that was read is all in chunks that match their ids, so that it cannot have been altered.
pub(super) fn is_proven(round: &Round, Version { file, .. }: &Version, checked: Checked) -> bool {
    let is_all_in_chunks = !file.children.is_empty() && file.eden.is_empty();
    is_all_in_chunks && round.session().codec.can_derive_ids() && !checked.has_foreign_ids
}

/// What is wrong with a file that no program has written to since it was synced.
fn corruption(vault: &dyn Vault, synced: &Synced) -> Option<Cause> {
    let is_untouched = || vault.probe(&synced.path).ok().flatten().map(|found| found.stat) == synced.stat;
    let cause = match vault.digest(&synced.path) {
        Ok(digest) if digest == synced.digest => return None,
        Ok(_) => Cause::Corrupted,
        Err(error) => Cause::unreadable(error),
    };
    is_untouched().then_some(cause)
}
