use tokio::sync::broadcast;

use super::*;
use crate::RoomOptions;
use crate::nostr::Note;
use crate::session::tests::Agreeable;
use crate::trystero::v25::tests::options;
use crate::trystero::{signallings, v25};

/// A peer whose signals the test carries.
struct Side {
    peers: Peers,
    signalling: Arc<dyn Signalling>,
    said: broadcast::Receiver<Note>,
}

impl Side {
    fn new(signalling: &Arc<dyn Signalling>) -> Self {
        let (outbox, said) = broadcast::channel(256);
        let common = Common { id: v25::new_id(), options: room(), handler: Arc::new(Agreeable), outbox };
        Self { peers: Peers::new(Arc::new(common)), signalling: signalling.clone(), said }
    }

    fn hear(&mut self, note: &Note) {
        self.peers.hear(&self.signalling, Signal::parse(&note.content).unwrap());
    }
}

fn room() -> RoomOptions {
    options(&crate::vectors()["rooms"][0])
}

/// The offerer's, then the answerer's.
fn pair() -> [Arc<dyn Signalling>; 2] {
    let mut pair = [(); 2].map(|()| signallings(&room(), v25::new_id()).remove(1));
    pair.sort_by_key(|signalling| signalling.own_id().to_owned());
    pair
}

/// Carries signals until the answerer has a new link, and no other. Gives that, and the offerer's signals.
async fn connect(offerer: &mut Side, answerer: &mut Side) -> (Link, Vec<Note>) {
    let (before, mut notes) = (answerer.peers.state().links, Vec::new());
    offerer.hear(&Signal::hello(&*answerer.signalling, None));
    let mut limit = std::pin::pin!(tokio::time::sleep(Duration::from_secs(50)));
    loop {
        match &answerer.peers.state().links[..] {
            [link] if !before.contains(link) => return (link.clone(), notes),
            links => assert!(links.len() < 2),
        }
        tokio::select! {
            Ok(note) = offerer.said.recv() => {
                answerer.hear(&note);
                notes.push(note);
            }
            Ok(note) = answerer.said.recv() => offerer.hear(&note),
            _ = answerer.peers.change() => {}
            () = &mut limit => panic!("no new link"),
        }
    }
}

#[tokio::test]
async fn a_known_id_with_a_new_offer_replaces_its_link_and_an_old_offer_does_not() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let [returning, host] = pair();
    let (mut first, mut second, mut host) = (Side::new(&returning), Side::new(&returning), Side::new(&host));
    let (old, old_signals) = connect(&mut first, &mut host).await;
    let (new, _) = connect(&mut second, &mut host).await;
    old.closed().await;
    while host.peers.entries.len() > 1 {
        host.peers.change().await;
    }
    old_signals.iter().for_each(|note| host.hear(note));
    assert_eq!(new.call("quick", Vec::new(), None).await.unwrap().unwrap().get(), "true");
    assert_eq!(host.peers.state(), RoomState { links: vec![new], ..RoomState::default() });
}

#[tokio::test]
async fn an_offer_that_leads_nowhere_is_a_trouble_unless_its_peer_has_just_left() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let [quitting, host] = pair();
    let (mut first, mut second) = (Side::new(&quitting), Side::new(&quitting));
    let (mut acquainted, mut unacquainted) = (Side::new(&host), Side::new(&host));
    connect(&mut first, &mut acquainted).await;
    first.peers.leave().await;
    assert!(acquainted.peers.change().await);

    second.hear(&Signal::hello(&*host, None));
    let offer = second.said.recv().await.unwrap();
    second.peers.leave().await;
    acquainted.hear(&offer);
    unacquainted.hear(&offer);
    assert_eq!(tokio::join!(acquainted.peers.change(), unacquainted.peers.change()), (true, true));
    assert_eq!(acquainted.peers.state().troubles, []);
    assert_eq!(unacquainted.peers.state().troubles, [Trouble::NoRoute { has_stun: false }]);
}

#[tokio::test]
async fn unreadable_offers_get_few_replies_and_none_under_the_weak_key() {
    let replies = signallings(&room(), v25::new_id()).into_iter().map(|signalling| {
        let mut side = Side::new(&signalling);
        for number in 0..200 {
            let offer = format!(r#"{{"peerId":"{number:020}","offerId":"{number}","offer":"noise"}}"#);
            side.peers.hear(&signalling, Signal::parse(&offer).unwrap());
        }
        assert_eq!(
            side.peers.state(),
            RoomState { troubles: vec![Trouble::WrongPassphrase], ..RoomState::default() }
        );
        side.said.len()
    });
    assert_eq!(Vec::from_iter(replies), [0, MAX_REMEMBERED]);
}

#[tokio::test]
async fn a_crowd_of_announcements_costs_little() {
    if testkit::ran_in_loopback_only() {
        return;
    }
    let mut side = Side::new(&signallings(&room(), v25::new_id())[1]);
    for prefix in ["zzzzzzzz", "00000000"] {
        for number in 0..200 {
            let signal = Signal::parse(&format!(r#"{{"peerId":"{prefix}{number:012}"}}"#)).unwrap();
            side.peers.hear(&side.signalling, signal);
        }
    }
    assert_eq!((side.peers.entries.len(), side.said.len()), (MAX_UNANSWERED, MAX_REMEMBERED));
}
