use std::net::Ipv4Addr;

use serde_json::Value;
use tokio::io::DuplexStream;
use tokio::task::JoinHandle;
use tokio_tungstenite::WebSocketStream;

use super::*;

struct Visitor(WebSocketStream<DuplexStream>, JoinHandle<()>);

impl Visitor {
    async fn of(relay: &Relay) -> Self {
        let (ours, theirs) = tokio::io::duplex(4096);
        let served = tokio::spawn(relay.admit(Ipv4Addr::LOCALHOST.into()).unwrap().serve(theirs));
        Self(tokio_tungstenite::client_async("ws://127.0.0.1", ours).await.unwrap().0, served)
    }

    /// Gives the next message, which is null if the relay has hung up.
    async fn ask(&mut self, message: Value) -> Value {
        let _ = self.0.send(Message::text(message.to_string())).await;
        self.next().await
    }

    async fn next(&mut self) -> Value {
        match timeout(Duration::from_secs(1), self.0.next()).await {
            Ok(Some(Ok(Message::Text(text)))) => serde_json::from_str(&text).unwrap(),
            Ok(_) => Value::Null,
            Err(_) => json!("silence"),
        }
    }
}

fn event(topic: &str, content: &str) -> Value {
    json!({ "id": "e", "kind": 20_001, "tags": [["x", topic]], "content": content, "created_at": 1 })
}

fn subscription(id: &str, topic: &str) -> Value {
    json!(["REQ", id, { "#x": [topic], "since": 2 }])
}

#[tokio::test(start_paused = true)]
async fn an_event_reaches_only_the_present_subscribers_of_its_topic() {
    let relay = Relay::default();
    let (mut speaker, mut listener) = (Visitor::of(&relay).await, Visitor::of(&relay).await);
    assert_eq!(speaker.ask(json!(["EVENT", event("room", "early")])).await, json!(["OK", "e", true, ""]));
    assert_eq!(listener.ask(subscription("\"s", "room")).await, json!(["EOSE", "\"s"]));
    speaker.ask(json!(["EVENT", event("another", "elsewhere")])).await;
    speaker.ask(json!(["EVENT", event("room", "now")])).await;
    assert_eq!(listener.next().await, json!(["EVENT", "\"s", event("room", "now")]));
    assert_eq!(listener.ask(json!(["CLOSE", "\"s"])).await, "silence");
    speaker.ask(json!(["EVENT", event("room", "late")])).await;
    assert_eq!(listener.next().await, "silence");
}

#[tokio::test(start_paused = true)]
async fn what_is_not_signalling_is_refused() {
    let mut visitor = Visitor::of(&Relay::default()).await;
    let mut lasting = event("room", "");
    lasting["kind"] = 1.into();
    assert_eq!(visitor.ask(json!(["EVENT", lasting])).await[2], false);
    assert_eq!(visitor.ask(json!(["REQ", "everything", {}])).await[0], "CLOSED");
    assert_eq!(visitor.ask(subscription("s", &"long".repeat(17))).await[0], "CLOSED");
    assert_eq!(visitor.ask(json!([])).await[0], "NOTICE");
    for index in 0..=MAX_SUBSCRIPTIONS {
        let expected = if index < MAX_SUBSCRIPTIONS { "EOSE" } else { "CLOSED" };
        assert_eq!(visitor.ask(subscription(&index.to_string(), "room")).await[0], expected);
    }
    assert_eq!(visitor.ask(json!(["EVENT", event("room", &"x".repeat(64 << 10))])).await, Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_flood_ends_and_a_slow_reader_misses_most_of_it() {
    let relay = Relay::default();
    let (mut speaker, mut slow) = (Visitor::of(&relay).await, Visitor::of(&relay).await);
    slow.ask(subscription("s", "room")).await;
    let (message, mut sent, mut received) = (json!(["EVENT", event("room", &"x".repeat(1000))]), 0, 0);
    while sent < 2 * MAX_MESSAGES && !speaker.ask(message.clone()).await.is_null() {
        sent += 1;
    }
    while slow.next().await.is_array() {
        received += 1;
    }
    assert_eq!(sent, MAX_MESSAGES);
    assert!((200..270).contains(&received), "{received}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_client_loses_its_seat() {
    let relay = Relay::default();
    let Visitor(_socket, served) = Visitor::of(&relay).await;
    timeout(3 * PING_INTERVAL, served).await.unwrap().unwrap();
    assert!(relay.0.lock().present.is_empty());
}

#[test]
fn seats_are_limited_for_each_address_and_in_all() {
    let relay = Relay::default();
    let fill =
        |address: &str| Vec::from_iter((0..1000).filter_map(|_| relay.admit(address.parse().unwrap())));
    let (one_device, proxy) = (fill("192.0.2.1"), fill("::ffff:127.0.0.1"));
    assert_eq!([one_device.len(), proxy.len(), fill("192.0.2.2").len()], [64, 448, 0]);
    drop(proxy);
    assert_eq!(fill("192.0.2.2").len(), 64);
}
