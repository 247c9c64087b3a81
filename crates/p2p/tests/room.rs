//! Our own peers, through our own relay and real WebRTC.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic")]

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use p2p::{
    Answer, CallError, Error, Handler, IceServer, Link, PeerInfo, Relay, Room, RoomOptions, RoomState,
    Trouble,
};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Each test has its own network, so the port is free.
const RELAY: &str = "127.0.0.1:4000";

async fn relay(address: &str) -> AbortOnDropHandle<()> {
    let (listener, relay) = (TcpListener::bind(address).await.unwrap(), Relay::default());
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut clients = JoinSet::new();
        while let Ok((stream, from)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            clients.spawn(relay.admit(from.ip()).unwrap().serve(stream));
        }
    }))
}

fn options(name: &str) -> RoomOptions {
    RoomOptions {
        app_id: "self-hosted-livesync".into(),
        room: "部屋".into(),
        passphrase: "room secret".into(),
        relays: vec![format!("ws://{RELAY}")],
        tls: None,
        ice_servers: Vec::new(),
        turn_only: false,
        multicast: false,
        max_wire_payload: 15_360,
        name: name.into(),
        platform: "server".into(),
    }
}

struct Echo;

#[async_trait]
impl Handler for Echo {
    fn accepts(&self, peer: &PeerInfo) -> bool {
        peer.name != "stranger"
    }

    async fn answer(&self, from: &Link, method: &str, mut args: Vec<Box<RawValue>>) -> Answer {
        match method {
            "echo" => Answer::Data(args.pop()),
            "ask-back" => Answer::Data(from.call("echo", args, None).await.unwrap()),
            "is-me" => Answer::Data(to_raw_value(&(args[0].get() == format!("{:?}", from.peer().id))).ok()),
            "silent" => Answer::Silence,
            _ => Answer::Error(format!("Method not found: {method}")),
        }
    }
}

fn join(options: RoomOptions) -> Room {
    Room::join(options, Arc::new(Echo)).unwrap()
}

/// The limit only keeps a failure from hanging.
async fn until(room: &Room, holds: impl FnMut(&RoomState) -> bool) -> RoomState {
    let mut state = room.state();
    let reached = tokio::time::timeout(Duration::from_secs(50), state.wait_for(holds)).await;
    reached.unwrap_or_else(|_| panic!("stuck at {:?}", room.state().borrow())).unwrap().clone()
}

/// Waits until the room has exactly these peers, and gives their links.
async fn links(room: &Room, names: &[&str]) -> Vec<Link> {
    let sorted = |state: &RoomState| {
        let mut links = state.links.clone();
        links.sort_by_key(|link| link.peer().name.clone());
        links
    };
    sorted(
        &until(room, |state| {
            state.connecting == 0 && sorted(state).iter().map(|it| &it.peer().name).eq(names)
        })
        .await,
    )
}

async fn call(link: &Link, method: &str, argument: &Value) -> Result<Value, CallError> {
    let data = link.call(method, vec![to_raw_value(argument).unwrap()], None).await?;
    Ok(data.map_or(Value::Null, |data| serde_json::from_str(data.get()).unwrap()))
}

#[tokio::test(flavor = "multi_thread")]
async fn three_peers_on_two_relays_have_one_link_to_each_other() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let _relays = (relay(RELAY).await, relay("127.0.0.1:4001").await);
    let relays = vec![format!("ws://{RELAY}"), "ws://127.0.0.1:4001".into()];
    let [a, b, c] = ["a", "b", "c"].map(|name| join(RoomOptions { relays: relays.clone(), ..options(name) }));
    for (room, others) in [(&a, ["b", "c"]), (&b, ["a", "c"]), (&c, ["a", "b"])] {
        for link in links(room, &others).await {
            assert_eq!(call(&link, "ask-back", &json!("é")).await, Ok(json!("é")));
            assert_eq!(call(&link, "is-me", &json!(room.id())).await, Ok(json!(true)));
            assert_eq!(
                call(&link, "x", &json!(1)).await,
                Err(CallError::Remote("Method not found: x".into()))
            );
        }
    }

    let to_c = links(&a, &["b", "c"]).await.remove(1);
    let (unanswered, ()) = tokio::join!(call(&to_c, "silent", &Value::Null), c.leave());
    assert_eq!(unanswered, Err(CallError::Closed));
    links(&a, &["b"]).await;
    assert_eq!(a.state().borrow().troubles, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn long_messages_cross_in_both_directions_at_once() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let _relay = relay(RELAY).await;
    let (a, b) = (join(options("a")), join(RoomOptions { max_wire_payload: 800, ..options("b") }));
    let (to_b, to_a) = (links(&a, &["b"]).await.remove(0), links(&b, &["a"]).await.remove(0));
    let text = json!("\"😀\" and some plain words\n".repeat(100_000));
    let calls = [&to_a, &to_b, &to_a, &to_b].map(|link| call(link, "echo", &text));
    assert!(futures_util::future::join_all(calls).await.into_iter().all(|echo| echo.unwrap() == text));
    assert_eq!(call(&to_b, "echo", &json!("x".repeat(p2p::MAX_MESSAGE))).await, Err(CallError::TooLarge));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_short_requests_of_a_stranger_are_read() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let _relay = relay(RELAY).await;
    let (_host, stranger) = (join(options("host")), join(options("stranger")));
    let link = links(&stranger, &["host"]).await.remove(0);
    assert_eq!(call(&link, "echo", &json!(1)).await, Ok(json!(1)));
    for length in [5_000, 50_000] {
        let long = link.call(
            "echo",
            vec![to_raw_value(&"x".repeat(length)).unwrap()],
            Some(Duration::from_millis(500)),
        );
        assert_eq!(long.await.unwrap_err(), CallError::TimedOut);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn links_outlast_the_relay_and_peers_meet_once_it_is_back() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let mut first = relay(RELAY).await;
    let (a, _b) = (join(options("a")), join(options("b")));
    let to_b = links(&a, &["b"]).await.remove(0);
    first.abort();
    (&mut first).await.unwrap_err();
    let c = join(RoomOptions { relays: vec![format!("ws://{RELAY}/?token=secret")], ..options("c") });
    let reason = "Connection refused (os error 111)".into();
    let troubles = until(&c, |state| !state.troubles.is_empty()).await.troubles;
    assert_eq!(troubles, [Trouble::Relay { address: format!("ws://{RELAY}"), reason }]);
    until(&a, |state| state.relays_connected == 0).await;
    assert_eq!(call(&to_b, "echo", &json!(1)).await, Ok(json!(1)));

    let _second = relay(RELAY).await;
    links(&c, &["a", "b"]).await;
    assert_eq!(links(&a, &["b", "c"]).await[0], to_b);
    assert_eq!(c.state().borrow().troubles, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn both_sides_learn_of_a_wrong_passphrase() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let _relay = relay(RELAY).await;
    let rooms = [join(options("a")), join(RoomOptions { passphrase: "another".into(), ..options("b") })];
    for room in &rooms {
        let state = until(room, |state| !state.troubles.is_empty()).await;
        assert_eq!((state.links, state.troubles), (vec![], vec![Trouble::WrongPassphrase]));
    }
}

#[test]
fn unusable_options_are_refused() {
    let refusal = |options| Room::join(options, Arc::new(Echo)).err().unwrap();
    let with_server = |url: &str| RoomOptions {
        ice_servers: vec![IceServer { url: url.into(), user: String::new(), credential: "".into() }],
        turn_only: true,
        ..options("a")
    };
    assert_eq!(refusal(RoomOptions { relays: vec![], ..options("a") }), Error::NoRelay);
    assert_eq!(
        refusal(RoomOptions { relays: vec!["https://127.0.0.1".into()], ..options("a") }),
        Error::RelayAddress(1)
    );
    assert_eq!(refusal(RoomOptions { room: String::new(), ..options("a") }), Error::NoRoom);
    assert_eq!(refusal(options(&"a".repeat(513))), Error::LongName);
    assert_eq!(refusal(with_server(" STUN:127.0.0.1:3478 ")), Error::NoTurn);
    assert!(refusal(with_server("turn:127.0.0.1")).to_string().ends_with("TURN needs a user and a password"));
    assert!(refusal(with_server("127.0.0.1:3478")).to_string().contains("such as stun:HOST:3478"));
}
