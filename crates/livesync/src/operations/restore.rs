mod earlier;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datastructure::{DocId, Metadata, Node, VaultPath};
use reconciler::ports::{Ledger, Vault};
use reconciler::{
    Action, ActionKind, Cause, ContentKey, Problem, Report, RoundOptions, Scope, Settings, Version,
    live_versions, plain_spelling,
};
use replicator::ports::Replica;
use serde::{Deserialize, Serialize};

use self::earlier::{Past, Wish};
use crate::catalog::{Catalog, current, histories};
use crate::rounds::Rounds;
use crate::timeline::Timeline;
use crate::{Error, Observer, State};

/// Brings back an earlier state as new revisions, so that a restore can itself be undone.
///
/// With nothing but a path it undoes held deletions there, or else the deletion of that file or folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RestoreRequest {
    /// A file or a folder. Empty for the whole vault.
    pub path: String,
    /// The revision of a file whose id begins with this.
    pub rev: Option<String>,
    /// The state at this time, in Unix milliseconds. Files that are younger are deleted.
    pub at: Option<i64>,
    /// Only brings deleted files back: with `at`, those deleted since.
    pub deleted: bool,
    /// Goes ahead even if it is a mass deletion.
    pub allow_deletions: bool,
    /// Only says what would be restored.
    pub dry_run: bool,
}

/// The answer to a [`RestoreRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restored {
    /// The files that are back as they were.
    pub restored: Vec<String>,
    /// The files that did not exist then.
    pub removed: Vec<String>,
    /// The files whose earlier state is no longer available, or that cannot be restored from this device now.
    pub unavailable: Vec<Problem>,
    /// When this device's history begins, if that is after the time asked for. The files' own times then decided.
    pub history_begins: Option<i64>,
    /// Whether it is a mass deletion without consent. Then nothing was changed, and the lists say what would be.
    pub needs_consent: bool,
    /// Whether it has published earlier states, and not only undone deletions that were held.
    pub can_be_undone: bool,
    /// Restoring to this time undoes it.
    pub undo_at: i64,
    /// Whether that would be a mass deletion.
    pub undo_needs_consent: bool,
    /// The sync that followed.
    pub report: Report,
}

pub(crate) struct Restorer<'a> {
    pub catalog: &'a Catalog,
    pub rounds: &'a Rounds,
    pub settings: &'a Settings,
    pub state: &'a Arc<State>,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Restorer<'_> {
    pub async fn restore(&self, request: RestoreRequest) -> Result<Restored, Error> {
        if self.rounds.pull_only {
            return super::revert::revert(request, self.rounds, self.observer).await;
        }
        let _lock = self.rounds.lock().await;
        let round = self
            .rounds
            .begin_with(RoundOptions { dry_run: request.dry_run, ..self.rounds.options(self.observer)? })
            .await?;
        // What is on the disk now must be a revision, or it could not be got back.
        let before = if request.dry_run {
            round.run(Scope::Everything).await?
        } else {
            self.rounds.run_until_settled(&round, Scope::Everything).await?
        };
        let mut restored = Restored { undo_at: self.rounds.now_ms(), ..Restored::default() };

        let is_within = |path: &str| reconciler::is_within(path, &request.path);
        let is_held = |problem: &&Problem| {
            matches!(problem.cause, Cause::DeletionHeld | Cause::RemovalHeld) && is_within(&problem.path)
        };
        if request.rev.is_none() {
            restored
                .restored
                .extend(before.problems.iter().filter(is_held).map(|problem| problem.path.clone()));
            if !request.dry_run && !restored.restored.is_empty() {
                round.undo_held_deletions(is_within)?;
                restored.report = self.rounds.run(&round, Scope::Everything).await?;
            }
        }
        let is_plain = request.rev.is_none() && request.at.is_none() && !request.deleted;
        if is_plain && (request.path.is_empty() || !restored.restored.is_empty()) {
            return Ok(restored);
        }

        let files = self.earlier_files(&request, round.session(), &mut restored).await?;
        let files = self.without_obstacles(files, &before, &mut restored)?;
        // Such a file could not be synced first, so its bytes go to `trash/kept`.
        let mut garbled = HashSet::new();
        for Problem { path, .. } in before.problems.iter().filter(|it| it.cause == Cause::NotUtf8) {
            if !is_plain && !request.deleted && is_within(path) && self.is_in_database(path)? {
                garbled.insert(path.clone());
            }
        }
        if is_plain && files.is_empty() && restored.unavailable.is_empty() {
            return Err(Error::Usage(format!(
                "{} is not deleted; choose an earlier state by its revision or time",
                request.path
            )));
        }
        restored.needs_consent = !request.allow_deletions && round.is_mass_deletion(&files).await?;
        let only_shows = request.dry_run || restored.needs_consent;
        let (mut undo, wanted) = (Vec::new(), files.len());
        for (id, file) in &files {
            if file.deleted || current(&self.state.tree(id)?).is_none() {
                undo.push((id.clone(), Metadata { deleted: !file.deleted, ..file.clone() }));
            }
        }
        // The consent covers these files, and no deletion that a sync is holding.
        let deleted = files.iter().filter(|(_, file)| file.deleted && request.allow_deletions);
        let allowed: HashSet<_> =
            deleted.map(|(_, file)| plain_spelling(file.bare_path()).into_owned()).collect();
        let is_deletion_allowed = Arc::new(move |path: &str| allowed.contains(&*plain_spelling(path)));
        let unsynced = garbled.clone();
        let server_wins = Arc::new(move |path: &str| unsynced.contains(path));
        let options =
            RoundOptions { is_deletion_allowed, server_wins, ..self.rounds.options(self.observer)? };
        let round = self.rounds.on(round.session().clone(), options);
        let failed: HashMap<_, _> = if only_shows {
            self.unrestorable(round.session(), &files).await?
        } else {
            round.republish(files.clone()).await?.into_iter().collect()
        };
        let published = files.iter().map(|(id, _)| id).filter(|id| !only_shows && !failed.contains_key(*id));
        self.state.expect_own_changes(published.cloned(), Some(restored.undo_at));
        for (id, file) in files {
            let path = file.bare_path().to_owned();
            match failed.get(&id) {
                Some(cause) => restored.unavailable.push(cause.clone().at(path)),
                None if file.deleted => restored.removed.push(path),
                None => restored.restored.push(path),
            }
        }
        // A dry run has not synced what was changed here, and a real one would undo that too.
        let is_unsent = |it: &&Action| matches!(it.kind, ActionKind::Upload | ActionKind::DeleteRemote);
        let undoes_unsent =
            request.dry_run && !request.deleted && request.at.is_some_and(|at| at < restored.undo_at);
        let unsent =
            before.actions.iter().filter(is_unsent).filter(|_| undoes_unsent).map(|it| it.path.to_string());
        let listed: HashSet<_> = restored.restored.iter().chain(&restored.removed).cloned().collect();
        for path in unsent.chain(garbled).filter(|path| is_within(path) && !listed.contains(path)) {
            if self.is_in_database(&path)? { &mut restored.restored } else { &mut restored.removed }
                .push(path);
        }
        restored.restored.sort();
        restored.restored.dedup();
        restored.removed.sort();
        if !only_shows {
            restored.report.extend(self.rounds.run(&round, Scope::Everything).await?);
            restored.can_be_undone = failed.len() < wanted;
            restored.undo_needs_consent = round.is_mass_deletion(&undo).await?;
        }
        Ok(restored)
    }

    /// What a real run would fail to bring back.
    async fn unrestorable(
        &self,
        session: &replicator::Session,
        files: &[(DocId, Metadata)],
    ) -> Result<HashMap<DocId, Cause>, Error> {
        let (ids, files): (Vec<_>, Vec<_>) =
            files.iter().filter(|(_, file)| !file.deleted).map(|(id, file)| (id, file)).unzip();
        let lost = ids.into_iter().zip(self.catalog.lost_chunks(session, &files).await?);
        Ok(lost.filter_map(|(id, chunk)| Some((id.clone(), Cause::MissingChunk(chunk?)))).collect())
    }

    async fn earlier_files(
        &self,
        request: &RestoreRequest,
        session: &replicator::Session,
        restored: &mut Restored,
    ) -> Result<Vec<(DocId, Metadata)>, Error> {
        let mtime = restored.undo_at + 1;
        let again = |file: &Metadata| Metadata { mtime, deleted: false, ..file.clone() };
        if let Some(rev) = &request.rev {
            let (id, Version { file, history }) = self.catalog.revision(&request.path, rev).await?;
            if !session.codec.is_addressed(&id, &file.path) {
                return Err(Error::NotFound(format!(
                    "revision {} holds another file's document",
                    history.rev()
                )));
            }
            return Ok(vec![(id, Metadata { deleted: file.deleted, ..again(&file) })]);
        }
        let (timeline, database_created) = (&Timeline::load(self.state)?, session.control.identity().created);
        let past = Past { timeline, state: self.state, codec: &session.codec, database_created };
        let time = request.at.filter(|_| !request.deleted);
        restored.history_begins = timeline.since.filter(|since| request.at.is_some_and(|at| at < *since));
        let mut documents = self.catalog.documents_at(&request.path, timeline)?;
        let skips_moved = time.is_none() && documents.len() != 1;
        if let Some(at) = time {
            for id in past.companions(&Vec::from_iter(documents.iter().map(|(id, _)| id)), at)? {
                documents.push((id.clone(), self.state.tree(&id)?));
            }
        }
        let mut ids = Vec::new();
        for (id, tree) in documents {
            let is_lost = current(&tree).is_none() && !(skips_moved && timeline.has_moved_away(&id, &tree));
            if (time.is_some() || is_lost)
                && request.at.map_or(Ok(true), |at| past.has_changed(&id, &tree, at))?
            {
                ids.push(id);
            }
        }
        let mut present = HashSet::new();
        if skips_moved {
            self.state.trees(|_, tree| {
                present.extend(
                    current(&tree).filter(|now| now.file.size > 0).map(|now| ContentKey::of(&now.file)),
                )
            })?;
        }

        let mut files = Vec::new();
        for (id, tree) in
            histories(session, self.state, ids, if time.is_some() { usize::MAX } else { 3 }).await?
        {
            // In a conflict, this device's side is the one that is restored.
            let base = self.state.record(&id)?.synced.map(|synced| synced.rev);
            let own = live_versions(&tree).into_iter().find(|it| Some(it.rev()) == base.as_ref());
            let now = own.or(current(&tree)).map(|version| version.file);
            let is_current = |file: &Metadata| {
                let look = |file| (ContentKey::of(file), plain_spelling(&file.path));
                now.as_deref().map(look) == Some(look(file))
            };
            match time.map_or_else(|| past.before_deletion(&id, &tree), |at| past.as_of(&id, &tree, at))? {
                // Content that is present elsewhere was moved, and is not lost.
                Wish::Like(file) if present.contains(&ContentKey::of(&file)) || is_current(&file) => {}
                Wish::Like(file) => files.push((id, again(&file))),
                Wish::Gone => files.extend(
                    now.filter(|now| !now.deleted).map(|now| (id, Metadata { deleted: true, ..again(&now) })),
                ),
                Wish::Unknown(cause) => {
                    let path = tree.leaves().into_iter().find_map(Node::file).map(Metadata::bare_path);
                    let path = path.or(timeline.name(&id).map(VaultPath::as_str));
                    restored.unavailable.push(cause.at(path.unwrap_or(id.as_str())));
                }
                Wish::AsItIs => {}
            }
        }
        let misaddressed = files.extract_if(.., |(id, file)| !session.codec.is_addressed(id, &file.path));
        restored.unavailable.extend(misaddressed.map(|(_, file)| Cause::Misaddressed.at(file.bare_path())));
        Ok(files)
    }

    /// Takes out the files that this device does not have in step. The user would not see what a restore did to them,
    /// and could not undo it. `sync` is the report of the round before.
    fn without_obstacles(
        &self,
        files: Vec<(DocId, Metadata)>,
        sync: &Report,
        restored: &mut Restored,
    ) -> Result<Vec<(DocId, Metadata)>, Error> {
        use Cause::*;
        // An earlier version is the cure for these.
        let is_curable = |cause: &Cause| {
            matches!(
                cause,
                NotUtf8
                    | DeletionHeld
                    | RemovalHeld
                    | Undecodable(_)
                    | MissingChunk(_)
                    | Damaged(_)
                    | Misaddressed
                    | Conflict
            )
        };
        let problems = sync.problems.iter().filter(|problem| !is_curable(&problem.cause));
        let problems: HashMap<_, _> = problems.map(|it| (plain_spelling(&it.path), &it.cause)).collect();
        let mut free = Vec::new();
        for (id, file) in files {
            // A new revision on one side of a conflict could be merged with the other, and so end it unasked.
            let sides = live_versions(&self.state.tree(&id)?).into_iter().filter(|side| !side.file.deleted);
            let obstacle = (file.vault_path().ok().and_then(|path| self.vault.exclusion(&path)))
                .or(self.settings.check_size(file.size).err())
                .or(problems.get(&plain_spelling(file.bare_path())).copied().cloned())
                .or((sides.count() > 1).then_some(Conflict));
            match obstacle {
                Some(cause) => restored.unavailable.push(cause.at(file.bare_path())),
                None => free.push((id, file)),
            }
        }
        Ok(free)
    }

    fn is_in_database(&self, path: &str) -> Result<bool, Error> {
        Ok(self.catalog.find(path)?.is_some_and(|(_, tree)| current(&tree).is_some()))
    }
}
