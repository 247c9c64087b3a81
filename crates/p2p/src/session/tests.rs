use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::*;
use crate::Answer;
use crate::trystero::v25::tests::{bytes, room};
use crate::trystero::{Meeting, Signalling};

/// Plays the frames, and then stays silent.
struct Script {
    unheard: Mutex<std::vec::IntoIter<Vec<u8>>>,
    said: Mutex<Vec<Vec<u8>>>,
}

#[async_trait]
impl Channel for Script {
    async fn send(&self, message: &[u8]) -> Option<()> {
        self.said.lock().push(message.to_vec());
        Some(())
    }

    async fn receive(&self) -> Option<BytesMut> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let next = self.unheard.lock().next();
        Some(if let Some(frame) = next { frame[..].into() } else { std::future::pending().await })
    }
}

pub(crate) struct Agreeable;

#[async_trait]
impl Handler for Agreeable {
    fn accepts(&self, _: &PeerInfo) -> bool {
        true
    }

    async fn answer(&self, _: &Link, method: &str, _: Vec<Box<RawValue>>) -> Answer {
        match method {
            "slow" => tokio::time::sleep(Duration::from_secs(1)).await,
            "failing" => return Answer::Error("missing".into()),
            "silent" => return Answer::Silence,
            _ => {}
        }
        Answer::Data(RawValue::from_string("true".into()).ok())
    }
}

/// A captured conversation, in which we take the part of the peer that answered.
struct Capture {
    ours: Vec<Vec<u8>>,
    theirs: Vec<Vec<u8>>,
    own: PeerInfo,
    peer: PeerInfo,
}

impl Capture {
    fn new(name: &str, answerer: &str) -> Self {
        let vectors = crate::vectors();
        let (ours, theirs): (Vec<_>, _) =
            vectors[name].as_array().unwrap().iter().partition(|it| it["from"] == answerer);
        let [own, peer] = [&ours, &theirs].map(|frames| {
            let advertisement = frames.iter().find(|frame| frame["action"] == "ad").unwrap();
            serde_json::from_str(advertisement["body"].as_str().unwrap()).unwrap()
        });
        let [ours, theirs] = [ours, theirs].map(|frames| frames.into_iter().map(bytes).collect());
        Self { ours, theirs, own, peer }
    }

    /// Gives what we said, whom we linked to, and the end. We leave after a minute.
    async fn play(&self) -> (Vec<Vec<u8>>, Option<PeerInfo>, End) {
        let script = Script { unheard: Mutex::new(self.theirs.clone().into_iter()), said: Mutex::default() };
        let ((framing, handshake), stop) = (room().meet(Meeting::default()), CancellationToken::new());
        let session = Session {
            channel: &script,
            framing: Mutex::new(framing),
            own: self.own.clone(),
            room_id: &self.own.id,
            peer_id: &self.peer.id,
            max_wire_payload: 15_360,
            handler: Arc::new(Agreeable),
            stop: &stop,
        };
        let mut linked = None;
        let (end, ()) =
            tokio::join!(session.run(handshake, |link| linked = Some(link.peer().clone())), async {
                tokio::time::sleep(Duration::from_secs(60)).await;
                stop.cancel();
            });
        (script.said.lock().clone(), linked, end)
    }
}

/// The envelopes with which we answer these, once the handshake is done.
async fn responses(envelopes: &[Value]) -> Vec<Value> {
    let mut capture = Capture::new("frames_0_26", "beta");
    let (mut framing, _) = room().meet(Meeting::default());
    capture.theirs.truncate(5);
    for envelope in envelopes {
        capture
            .theirs
            .extend(pieces::cut(&envelope.to_string(), 800).map(|body| framing.encode(RPC, body.as_bytes())));
    }
    let said = capture.play().await.0;
    let payloads = said[5..said.len() - 2].iter().map(|frame| {
        let Ok(Decoded::Action(action)) = framing.decode(frame) else { panic!("not an action") };
        serde_json::from_slice::<Value>(&action.body).unwrap()["payload"].take()
    });
    payloads.map(|payload| serde_json::from_str(payload.as_str().unwrap()).unwrap()).collect()
}

fn request(id: impl ToString, method: &str) -> Value {
    json!({ "kind": "request", "requestId": id.to_string(), "method": method, "args": [] })
}

fn success(id: impl ToString) -> Value {
    json!({ "kind": "response", "requestId": id.to_string(), "ok": true, "data": true })
}

fn failure(id: impl ToString, message: &str) -> Value {
    let error = json!({ "code": "REMOTE_ERROR", "message": message });
    json!({ "kind": "response", "requestId": id.to_string(), "ok": false, "error": error })
}

#[tokio::test(start_paused = true)]
async fn we_say_what_an_official_peer_said_under_0_25() {
    let mut capture = Capture::new("frames_0_25", "alpha");
    // Official peers have sent their advertisement to the empty room before, which counts.
    capture.ours[3][100] = 0;
    assert_eq!(capture.play().await, (capture.ours.clone(), Some(capture.peer.clone()), End::Closed));
}

#[tokio::test(start_paused = true)]
async fn we_say_what_an_official_peer_said_under_0_26() {
    let mut capture = Capture::new("frames_0_26", "beta");
    // The call that it made, and its response.
    capture.ours.remove(5);
    capture.theirs.remove(5);
    assert_eq!(capture.play().await, (capture.ours.clone(), Some(capture.peer.clone()), End::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_advertises_another_id_gets_no_link() {
    let mut capture = Capture::new("frames_0_26", "beta");
    capture.peer.id = "0".repeat(20);
    let (_, linked, end) = capture.play().await;
    assert_eq!((linked, end), (None, Violation("its advertisement is malformed").into()));
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_skips_the_handshake_gets_no_link() {
    let mut capture = Capture::new("frames_0_26", "beta");
    capture.theirs.remove(1);
    let (_, linked, end) = capture.play().await;
    assert_eq!((linked, end), (None, Violation("it did not finish the handshake").into()));
}

#[tokio::test(start_paused = true)]
async fn only_requests_that_still_want_a_response_get_one() {
    let mut notification = request("notification", "quick");
    notification["expectsResponse"] = false.into();
    let cancel = json!({ "kind": "cancel", "requestId": "cancelled" });
    let (twice, cancelled) = (request("twice", "slow"), request("cancelled", "slow"));
    let sent =
        [twice.clone(), twice, cancelled, cancel, notification, request(1, "silent"), request(2, "failing")];
    assert_eq!(responses(&sent).await, [failure(2, "missing"), success("twice")]);
}

#[tokio::test(start_paused = true)]
async fn requests_past_the_limit_are_refused() {
    let sent: Vec<_> = (0..33).map(|id| request(id, "slow")).collect();
    let expected = [failure(32, "too many requests at once")].into_iter().chain((0..32).map(success));
    assert_eq!(responses(&sent).await, Vec::from_iter(expected));
}

#[tokio::test(start_paused = true)]
async fn another_major_version_gets_errors() {
    let sent = [json!({ "kind": "handshake", "versionMajor": 2, "versionMinor": 0 }), request(1, "quick")];
    assert_eq!(responses(&sent).await, [failure(1, "this version of the RPC is not supported")]);
}
