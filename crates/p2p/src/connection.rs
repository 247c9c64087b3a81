//! One peer, from an offer to the end of its link.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::channel::{MAX_CANDIDATES, Rtc};
use crate::nostr::Note;
use crate::session::{Channel, End, Session};
use crate::signal::Signal;
use crate::trystero::{Meeting, Part, Role, Signalling};
use crate::{Handler, Link, PeerInfo, RoomOptions, Trouble};

/// How long an offer waits for its answer, and how long the two sides then look for a path.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const PATH_LIMIT: Duration = Duration::from_secs(20);
/// Our signals are repeated no more often than this.
const REPEAT_PAUSE: Duration = Duration::from_millis(500);

/// What the connections of a room share.
pub(crate) struct Common {
    pub id: String,
    pub options: RoomOptions,
    pub handler: Arc<dyn Handler>,
    pub outbox: broadcast::Sender<Note>,
}

/// What the room hears from the peer.
pub(crate) enum Heard {
    /// Its offer or its answer.
    Description(String),
    Candidate(String),
    /// It seems to have missed our signals.
    Again,
}

pub(crate) struct Connection {
    pub common: Arc<Common>,
    pub signalling: Arc<dyn Signalling>,
    pub peer: String,
    pub offer_id: String,
    pub role: Role,
    pub stop: CancellationToken,
}

/// Why no channel opened. A peer that never answered is no trouble: it has left.
type Failure = Option<Trouble>;

impl Connection {
    /// Gives what the user should know of its end.
    pub async fn run(self, heard: mpsc::Receiver<Heard>, on_link: impl FnOnce(Link)) -> Option<Trouble> {
        let (rtc, found) = match Rtc::new(&self.common.options, self.role).await {
            Ok(made) => made,
            Err(error) => return local(error),
        };
        let trouble = match self.stop.run_until_cancelled(self.negotiate(&rtc, heard, found)).await {
            Some(Ok((channel, meeting))) => self.converse(&channel, meeting, on_link).await,
            Some(Err(failure)) => failure,
            None => None,
        };
        rtc.close().await;
        trouble
    }

    async fn negotiate(
        &self,
        rtc: &Rtc,
        mut heard: mpsc::Receiver<Heard>,
        mut found: mpsc::Receiver<String>,
    ) -> Result<(impl Channel + use<>, Meeting), Failure> {
        let mut said = Said { connection: self, notes: Vec::new(), last: Instant::now() };
        let mut meeting = Meeting { peer: self.peer.clone(), ..Meeting::default() };
        if self.role == Role::Offerer {
            meeting.own_sdp = said.describe(rtc, Part::Offer, &mut found).await?;
        }
        let mut candidates = Vec::new();
        let description = async {
            loop {
                match heard.recv().await? {
                    Heard::Description(sdp) => return Some(sdp),
                    Heard::Candidate(text) if candidates.len() < MAX_CANDIDATES => candidates.push(text),
                    _ => said.repeat(),
                }
            }
        };
        meeting.peer_sdp = timeout(ANSWER_LIMIT, description).await.ok().flatten().ok_or(None)?;
        rtc.take_description(meeting.peer_sdp.clone()).await.map_err(|_| Trouble::UnknownProtocol)?;
        if self.role == Role::Answerer {
            meeting.own_sdp = said.describe(rtc, Part::Answer, &mut found).await?;
        }
        for candidate in &candidates {
            rtc.take_candidate(candidate).await;
        }

        let mut opening = std::pin::pin!(timeout(PATH_LIMIT, rtc.open()));
        let mut taken = candidates.len();
        loop {
            tokio::select! {
                channel = &mut opening => {
                    let has_stun = !self.common.options.ice_servers.is_empty();
                    return Ok((channel.ok().flatten().ok_or(Trouble::NoRoute { has_stun })?, meeting));
                }
                Some(candidate) = found.recv() => said.add_candidate(&candidate),
                Some(heard) = heard.recv() => match heard {
                    Heard::Candidate(text) if taken < MAX_CANDIDATES => {
                        taken += 1;
                        rtc.take_candidate(&text).await;
                    }
                    Heard::Description(_) if self.role == Role::Answerer => said.repeat(),
                    _ => {}
                },
            }
        }
    }

    async fn converse(
        &self,
        channel: &dyn Channel,
        meeting: Meeting,
        on_link: impl FnOnce(Link),
    ) -> Option<Trouble> {
        let Common { id, options, handler, .. } = &*self.common;
        let (framing, handshake) = self.signalling.clone().meet(meeting);
        let (name, platform) = (options.name.clone(), options.platform.clone());
        let session = Session {
            channel,
            framing: Mutex::new(framing),
            own: PeerInfo { id: self.signalling.own_id().to_owned(), name, platform },
            room_id: id,
            peer_id: &self.peer,
            max_wire_payload: options.max_wire_payload,
            handler: handler.clone(),
            stop: &self.stop,
        };
        let End::Violation(violation) = session.run(handshake, on_link).await else { return None };
        tracing::debug!("left the peer {}, because {}", self.peer, violation.0);
        Some(Trouble::UnknownProtocol)
    }
}

fn local(error: impl ToString) -> Failure {
    Some(Trouble::Local(error.to_string()))
}

/// The signals that we have sent.
struct Said<'a> {
    connection: &'a Connection,
    notes: Vec<Note>,
    last: Instant,
}

impl Said<'_> {
    async fn describe(
        &mut self,
        rtc: &Rtc,
        part: Part,
        found: &mut mpsc::Receiver<String>,
    ) -> Result<String, Failure> {
        let sdp = rtc.describe().await.map_err(local)?;
        self.say(part, &sdp);
        while let Ok(candidate) = found.try_recv() {
            if !sdp.contains(&candidate) {
                self.add_candidate(&candidate);
            }
        }
        Ok(sdp)
    }

    fn add_candidate(&mut self, candidate: &str) {
        self.say(
            Part::Candidate,
            &serde_json::json!({ "candidate": candidate, "sdpMLineIndex": 0 }).to_string(),
        );
    }

    fn say(&mut self, part: Part, text: &str) {
        let Connection { common, signalling, peer, offer_id, .. } = self.connection;
        let note = Signal::sealed(&**signalling, peer, offer_id, part, text);
        let _ = common.outbox.send(note.clone());
        self.notes.push(note);
        self.last = Instant::now();
    }

    fn repeat(&mut self) {
        if self.last.elapsed() >= REPEAT_PAUSE {
            self.last = Instant::now();
            for note in &self.notes {
                let _ = self.connection.common.outbox.send(note.clone());
            }
        }
    }
}
