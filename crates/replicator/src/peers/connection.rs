//! A round among peers. It publishes to the replica, from which they pull.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use datastructure::{Family, LocalDoc};

use super::{Shared, control_docs};
use crate::member::CLEAR;
use crate::ports::Rejection;
use crate::task::blocking;
use crate::{Access, Connection, ControlDocs, Error, FullCopy, Member, Pulled, RemoteError, Session};

/// How long a sync waits for a peer that is itself here for one sync.
const LINGER: Duration = Duration::from_secs(10);
/// The time that the answer to that peer gets to leave this process.
const LAST_ANSWER: Duration = Duration::from_millis(250);

pub(super) struct PeerConnection {
    pub shared: Arc<Shared>,
    /// Whether this round was asked to sync. A daemon's own rounds leave the peers to [`Peers::stay`](super::Peers::stay).
    pub has_met: AtomicBool,
    /// Until then, a pull that reaches nobody fails.
    pub has_pulled: AtomicBool,
}

impl PeerConnection {
    fn drives(&self) -> bool {
        self.has_met.load(Ordering::Relaxed) || self.shared.is_visiting()
    }

    async fn meet(&self) -> Result<(), Error> {
        self.shared.visits.store(true, Ordering::Relaxed);
        self.shared.meet().await?;
        self.has_met.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// One peer after the other, so that nothing comes twice. One that fails stops no other.
    async fn pull_from_all(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<(), Error> {
        let mut failures = Vec::new();
        for guest in self.shared.present() {
            let standing = guest.standing();
            // It has had its changes pulled, and may be leaving. It would ask again if it had more.
            let is_done =
                standing.is_visiting && standing.has_asked_for_a_pull && standing.pulled_at.is_some();
            match if is_done { Ok(()) } else { self.shared.pull(&guest, progress).await } {
                Ok(()) => self.has_pulled.store(true, Ordering::Relaxed),
                Err(Error::Remote(failure)) => failures.push(failure),
                Err(error) => return Err(error),
            }
        }
        let is_fatal = self.has_met.load(Ordering::Relaxed) && !self.has_pulled.load(Ordering::Relaxed);
        let fatal = is_fatal.then(|| failures.pop().unwrap_or(RemoteError::NoPeer(Vec::new())));
        failures.iter().for_each(warn);
        fatal.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Of two devices that each sync once, the quicker must not leave before the other has sent its changes.
    async fn linger(&self) {
        let Ok((mut attendance, _)) = self.shared.join() else { return };
        let mut changed = self.shared.changed.subscribe();
        let is_awaited = || {
            let mut standings = self.shared.present().into_iter().map(|guest| guest.standing());
            standings.any(|standing| standing.is_visiting && !standing.has_asked_for_a_pull)
        };
        let waiting = async {
            while is_awaited() {
                tokio::select! { biased; Ok(()) = attendance.changed() => {}, _ = changed.changed() => {} }
            }
        };
        let _ = tokio::time::timeout(LINGER, waiting).await;
        if self.shared.present().iter().any(|guest| guest.standing().is_visiting) {
            tokio::time::sleep(LAST_ANSWER).await;
        }
    }
}

/// The message quotes a peer, whose control codes must not reach a terminal.
fn warn(failure: &impl ToString) {
    let spelt = |c: char| if c.is_ascii_graphic() { c.into() } else { c.escape_debug().to_string() };
    tracing::warn!("{}", failure.to_string().chars().map(spelt).collect::<String>());
}

#[async_trait]
impl Connection for PeerConnection {
    async fn handshake(&self, _: &Member, _: Access, _: i64) -> Result<ControlDocs, Error> {
        let home = self.shared.home()?;
        Ok(control_docs(&home.keys()?.0, home.end().changes()))
    }

    async fn prepare_pull(&self, _: &Member) -> Result<(), Error> {
        self.meet().await
    }

    /// Each peer has a checkpoint of its own, so an interrupted copy goes on by itself.
    async fn copy(&self, _: &Session, copy: &FullCopy<'_>) -> Result<(), Error> {
        self.meet().await?;
        self.pull_from_all(&|done| (copy.progress)(done, 0)).await
    }

    async fn pull(&self, _: &Session) -> Result<Pulled, Error> {
        if self.drives() {
            self.pull_from_all(&drop).await?;
        }
        Ok(Pulled::default())
    }

    async fn store(&self, session: &Session, mut docs: Vec<LocalDoc>) -> Result<Vec<Rejection>, Error> {
        let (mut rejections, mut has_metadata) = (Vec::new(), false);
        docs.retain(|doc| {
            let is_metadata = doc.id.family() != Family::Chunk;
            has_metadata |= is_metadata;
            let Some(Err(error)) = is_metadata.then(|| CLEAR.encode(doc.clone())) else { return true };
            rejections.push(Rejection { id: doc.id.clone(), reason: error.to_string() });
            false
        });
        let (session, shared) = (session.clone(), self.shared.clone());
        blocking(move || Ok::<_, Error>(shared.home()?.store_own(&session, docs)?)).await?;
        self.shared.note_news(None);
        if has_metadata {
            self.shared.wake_guests();
        }
        Ok(rejections)
    }

    fn fills_the_replica(&self) -> bool {
        true
    }

    async fn close(&self, session: &Session) -> Result<(), Error> {
        self.shared.wake_guests();
        if self.drives() && session.access == Access::Write {
            for guest in self.shared.present() {
                if let Err(failure) = self.shared.offer(&guest).await {
                    warn(&failure);
                }
            }
            if self.shared.is_visiting() {
                self.linger().await;
            }
        }
        Ok(())
    }
}
