//! Ordinary replication from CouchDB: every leaf, with its ancestry.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use datastructure::{DocId, Family, Rev, Seq};

use crate::ports::{Change, Changes, CouchDb};
use crate::task::blocking;
use crate::{Access, Error, FullCopy, Pulled, RemoteError, Session, rollback};

pub(super) const PAGE_ROWS: usize = 10_000;
/// How long a copy in a cluster gets to catch up: 0.1, 0.3, 0.9 and 2.7 seconds.
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_factor(3.0).with_max_times(4);

/// Pulls from the replica's checkpoint. `has_moved` is set if there was anything to pull.
pub(super) async fn catch_up(
    database: &dyn CouchDb,
    session: &Session,
    mut first_page: Option<Changes>,
    has_moved: &AtomicBool,
) -> Result<Pulled, Error> {
    let (mut pulled, mut since) = (Pulled::default(), session.replica.checkpoint()?);
    loop {
        let Changes { rows, last_seq, has_more } = match first_page.take() {
            Some(page) => page,
            None => database.changes(&since, PAGE_ROWS, None).await?,
        };
        if rows.is_empty() {
            return Ok(pulled);
        }
        has_moved.store(true, Ordering::Relaxed);
        let dead_chunks = rows.iter().filter(|row| row.deleted && row.id.family() == Family::Chunk);
        dead_chunks.for_each(|row| pulled.note_dead(&row.id));
        pull_rows(session, rows).await?;
        since = last_seq;
        if pulled.saw_dead_chunks() {
            // Held back, so that after a crash before the revival the next pull sees the tombstones again.
            pulled.checkpoint = Some(since.clone());
        } else {
            session.replica.set_checkpoint(&since)?;
        }
        if !has_more {
            return Ok(pulled);
        }
    }
}

/// Standard Fetch. It returns where the feed ended.
pub(super) async fn copy(
    database: &dyn CouchDb,
    session: &Session,
    copy: &FullCopy<'_>,
) -> Result<Seq, Error> {
    let (mut since, mut done) = (streaming_fetch::feed_start(copy.from.clone()), 0);
    loop {
        let Changes { rows, last_seq, has_more } = database.changes(&since, PAGE_ROWS, None).await?;
        let is_last = !has_more || rows.is_empty();
        (since, done) = (last_seq, done + rows.len() as u64);
        pull_rows(session, rows).await?;
        let (save, position) = (copy.save.clone(), since.clone());
        blocking(move || save(position)).await?;
        (copy.progress)(done, copy.control.info.documents + copy.control.info.tombstones);
        if is_last {
            return Ok(since);
        }
    }
}

/// Chunk rows are dropped here in on-demand mode, which costs the server a sixth of what a selector would.
async fn pull_rows(session: &Session, rows: Vec<Change>) -> Result<(), Error> {
    let (mut chunks, mut others) = (Vec::new(), Vec::new());
    for Change { id, leaves, .. } in rows {
        let wanted = match id.family() {
            Family::Chunk if session.all_chunks => &mut chunks,
            Family::Control | Family::Metadata(_) => &mut others,
            Family::Chunk | Family::Design | Family::Local => continue,
        };
        let unknown = session.replica.unknown(&id, leaves)?;
        wanted.extend((!unknown.is_empty()).then_some((id, unknown)));
    }
    for wanted in [&chunks, &others] {
        session.pull_leaves(wanted.iter().map(|(id, _)| id.clone()).collect()).await?;
    }
    if !session.control.info.is_single_copy {
        let is_lagging = |error: &Error| matches!(error, Error::Remote(RemoteError::Lagging(_)));
        (|| pull_late_revisions(session, &others)).retry(PAUSES).when(is_lagging).await?;
    }
    if session.access == Access::Read {
        others.retain(|(id, _)| id.family() != Family::Control);
        let latest = others.into_iter().filter_map(|(id, revs)| Some((id, revs.into_iter().next()?)));
        rollback::add_witnesses(&*session.replica, latest.collect())?;
    }
    Ok(())
}

/// On a cluster the feed can list a revision that the copy which is then read does not have yet. The checkpoint must
/// not pass it. A chunk can be asked for later, so only metadata counts.
async fn pull_late_revisions(session: &Session, listed: &[(DocId, Vec<Rev>)]) -> Result<(), Error> {
    let late = || {
        let mut late = Vec::new();
        for (id, revs) in listed {
            let tree = session.replica.tree(id)?;
            late.extend(revs.iter().any(|rev| tree.get(rev).is_none()).then(|| id.clone()));
        }
        Ok::<_, Error>(late)
    };
    let ids = late()?;
    if ids.is_empty() {
        return Ok(());
    }
    session.pull_leaves(ids).await?;
    late()?.into_iter().next().map_or(Ok(()), |id| Err(RemoteError::Lagging(id).into()))
}
