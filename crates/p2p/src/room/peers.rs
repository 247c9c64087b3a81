//! Whom to connect to, and who is connected.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{self, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::channel::MAX_CANDIDATES;
use crate::connection::{Common, Connection, Heard};
use crate::signal::Signal;
use crate::trystero::{Part, Role, Signalling};
use crate::{Link, RoomState, Trouble, random};

const MAX_CONNECTIONS: usize = 32;
/// Anybody can announce themselves, so offers that nobody has answered get only some of the room.
const MAX_UNANSWERED: usize = 16;
/// Of prompts, of troubles, and of past offers.
const MAX_REMEMBERED: usize = 64;
const PROMPT_PAUSE: Duration = Duration::from_millis(200);
/// How long a prompted peer counts as connecting.
const PROMPT_LIFE: Duration = Duration::from_secs(5);
/// Longer than the pause between announcements, so that a lasting trouble is always reported.
const TROUBLE_LIFE: Duration = Duration::from_secs(100);
/// A peer may offer once more as it quits. For this long after its link, that is not taken for the lack of a path.
const PARTING: Duration = Duration::from_secs(30);

pub(super) struct Peers {
    common: Arc<Common>,
    /// Oldest first. A peer that returns has two until its new link is up.
    entries: Vec<Entry>,
    tasks: JoinSet<Option<Trouble>>,
    linked: (mpsc::Sender<Linked>, mpsc::Receiver<Linked>),
    prompted: HashMap<String, Instant>,
    troubles: HashMap<String, (Trouble, Instant)>,
    /// A second relay may deliver an offer after its connection has ended.
    past_offers: VecDeque<String>,
    /// When links ended, of late.
    parted: VecDeque<(String, Instant)>,
}

/// A new link, and the task that has made it.
type Linked = (task::Id, Link);

struct Entry {
    task: task::Id,
    peer: String,
    offer_id: String,
    is_answered: bool,
    heard: mpsc::Sender<Heard>,
    stop: CancellationToken,
    link: Option<Link>,
}

impl Peers {
    pub fn new(common: Arc<Common>) -> Self {
        let (entries, tasks, prompted, troubles, past_offers, parted) = Default::default();
        Self {
            common,
            entries,
            tasks,
            linked: mpsc::channel(MAX_CONNECTIONS),
            prompted,
            troubles,
            past_offers,
            parted,
        }
    }

    pub fn hear(&mut self, signalling: &Arc<dyn Signalling>, signal: Signal) {
        let peer = signal.peer_id.as_str();
        let Some(role) = signalling.role(peer) else { return };
        let Some((part, sealed)) = signal.part() else { return self.greet(signalling, peer, role) };
        let Some(offer_id) = signal.offer_id.as_deref() else { return };
        let known = self.entries.iter().position(|entry| entry.peer == peer && entry.offer_id == offer_id);
        let is_new_offer = (part, role, known) == (Part::Offer, Role::Answerer, None);
        if known.is_none() && (!is_new_offer || self.past_offers.iter().any(|past| past == offer_id)) {
            return;
        }

        let Some(text) = signalling.open(part, peer, offer_id, sealed) else {
            let is_news = self.troubles.len() < MAX_REMEMBERED && !self.troubles.contains_key(peer);
            if is_new_offer && is_news && signalling.resists_guessing() {
                // The peer cannot open this either, and so learns why it gets no answer.
                let _ =
                    self.common.outbox.send(Signal::sealed(&**signalling, peer, offer_id, Part::Answer, ""));
            }
            if let Some(entry) = known.map(|index| &self.entries[index]) {
                if entry.is_answered {
                    return;
                }
                entry.stop.cancel();
            }
            return self.note(peer, Trouble::WrongPassphrase);
        };
        if is_new_offer {
            // The peer has given up whatever it offered before.
            self.entries
                .iter()
                .filter(|it| it.peer == peer && it.link.is_none())
                .for_each(|it| it.stop.cancel());
        }
        if let Some(index) = known.or_else(|| self.connect(signalling, peer, offer_id.to_owned(), role)) {
            let entry = &mut self.entries[index];
            entry.is_answered |= part != Part::Candidate;
            let heard =
                if part == Part::Candidate { Heard::Candidate(text) } else { Heard::Description(text) };
            let _ = entry.heard.try_send(heard);
        }
    }

    /// Acts on an announcement or a prompt.
    fn greet(&mut self, signalling: &Arc<dyn Signalling>, peer: &str, role: Role) {
        if let Some(entry) = self.entries.iter().rfind(|entry| entry.peer == peer) {
            let _ = entry.heard.try_send(Heard::Again);
        } else if role == Role::Offerer {
            if self.entries.iter().filter(|entry| !entry.is_answered).count() < MAX_UNANSWERED {
                self.connect(signalling, peer, random::id(12), role);
            }
        } else if self
            .prompted
            .get(peer)
            .map_or(self.prompted.len() < MAX_REMEMBERED, |at| at.elapsed() >= PROMPT_PAUSE)
        {
            self.prompted.insert(peer.to_owned(), Instant::now());
            let _ = self.common.outbox.send(Signal::hello(&**signalling, Some(peer)));
        }
    }

    /// Gives the index of the new entry, if there is room for one.
    fn connect(
        &mut self,
        signalling: &Arc<dyn Signalling>,
        peer: &str,
        offer_id: String,
        role: Role,
    ) -> Option<usize> {
        if self.entries.len() >= MAX_CONNECTIONS {
            return None;
        }
        self.prompted.remove(peer);
        let (peer, stop, (heard, inbox)) =
            (peer.to_owned(), CancellationToken::new(), mpsc::channel(MAX_CANDIDATES));
        let connection = Connection {
            common: self.common.clone(),
            signalling: signalling.clone(),
            peer: peer.clone(),
            offer_id: offer_id.clone(),
            role,
            stop: stop.clone(),
        };
        let linked = self.linked.0.clone();
        let task = self
            .tasks
            .spawn(connection.run(inbox, move |link| drop(linked.try_send((task::id(), link)))))
            .id();
        self.entries.push(Entry { task, peer, offer_id, is_answered: false, heard, stop, link: None });
        Some(self.entries.len() - 1)
    }

    fn note(&mut self, peer: &str, trouble: Trouble) {
        self.prompted.remove(peer);
        if self.troubles.len() < MAX_REMEMBERED || self.troubles.contains_key(peer) {
            self.troubles.insert(peer.to_owned(), (trouble, Instant::now()));
        }
    }

    /// Waits for something to change by itself. Says whether a peer was lost that may want to hear from us again.
    pub async fn change(&mut self) -> bool {
        let prompts = self.prompted.values().map(|at| *at + PROMPT_LIFE);
        let expiry = prompts.chain(self.troubles.values().map(|(_, at)| *at + TROUBLE_LIFE)).min();
        tokio::select! {
            biased;
            Some((task, link)) = self.linked.1.recv() => self.add_link(task, link),
            Some(ended) = self.tasks.join_next_with_id() => {
                let (task, trouble) = ended.unwrap_or_else(|error| (error.id(), None));
                return self.remove(task, trouble);
            }
            () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                self.prompted.retain(|_, at| at.elapsed() < PROMPT_LIFE);
                self.troubles.retain(|_, (_, at)| at.elapsed() < TROUBLE_LIFE);
            }
        }
        false
    }

    fn add_link(&mut self, task: task::Id, link: Link) {
        self.troubles.remove(&link.peer().id);
        for entry in self.entries.iter_mut().filter(|entry| entry.peer == link.peer().id) {
            if entry.task == task {
                entry.link = Some(link.clone());
            } else if entry.link.take().is_some() {
                entry.stop.cancel();
            }
        }
    }

    fn remove(&mut self, task: task::Id, trouble: Option<Trouble>) -> bool {
        let Some(index) = self.entries.iter().position(|entry| entry.task == task) else { return false };
        let entry = self.entries.remove(index);
        self.past_offers.truncate(MAX_REMEMBERED - 1);
        self.past_offers.push_front(entry.offer_id);
        // Looking for a path takes long enough that trying again at once is no busy loop.
        let was_lost = match &trouble {
            None => entry.link.is_some(),
            Some(trouble) => matches!(trouble, Trouble::NoRoute { .. }),
        };
        let has_parted = self.parted.iter().any(|(peer, at)| *peer == entry.peer && at.elapsed() < PARTING);
        match trouble {
            Some(Trouble::NoRoute { .. }) if has_parted => {}
            Some(trouble) => self.note(&entry.peer, trouble),
            None => {}
        }
        if entry.link.is_some() {
            self.parted.truncate(MAX_REMEMBERED - 1);
            self.parted.push_front((entry.peer, Instant::now()));
        }
        was_lost
    }

    pub fn state(&self) -> RoomState {
        let links = self.entries.iter().filter_map(|entry| entry.link.clone()).collect();
        let unlinked = self.entries.iter().filter(|entry| entry.link.is_none() && !entry.stop.is_cancelled());
        let connecting: BTreeSet<_> = unlinked.map(|entry| &entry.peer).chain(self.prompted.keys()).collect();
        let mut troubles: Vec<_> = self.troubles.values().map(|(trouble, _)| trouble.clone()).collect();
        troubles.sort_by_key(ToString::to_string);
        troubles.dedup();
        RoomState { links, connecting: connecting.len(), relays_connected: 0, troubles }
    }

    pub async fn leave(mut self) {
        self.entries.iter().for_each(|entry| entry.stop.cancel());
        while self.tasks.join_next().await.is_some() {}
    }
}

#[cfg(test)]
mod tests;
