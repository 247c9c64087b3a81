//! A WebRTC connection with one data channel.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rtc::ice::mdns::MulticastDnsMode;
use rtc::peer_connection::transport::RTCDtlsRole;
use secrecy::ExposeSecret;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use webrtc::data_channel::{DataChannel, DataChannelEvent, RTCDataChannelInit};
use webrtc::error::{Error, Result};
use webrtc::peer_connection::{
    PeerConnection, PeerConnectionBuilder, PeerConnectionEventHandler, RTCConfigurationBuilder,
    RTCIceCandidateInit, RTCIceGatheringState, RTCIceServer, RTCIceTransportPolicy,
    RTCPeerConnectionIceEvent, RTCPeerConnectionState, RTCSessionDescription, SettingEngineBuilder,
};

use crate::session::Channel;
use crate::trystero::Role;
use crate::{IceServer, RoomOptions};

/// The wildcards stand for each interface but loopback.
const ADDRESSES: [&str; 3] = ["0.0.0.0:0", "[::]:0", "127.0.0.1:0"];
const LABEL: &str = "data";
/// One is used. What a peer sends on any other is kept unread, up to a limit for each.
const MAX_STREAMS: u16 = 4;
const SEND_BUFFER: usize = 1 << 20;
/// How much may be on its way to us. It is about what a socket holds, and allows 5 MB/s at a round trip of 50 ms.
const WINDOW: u32 = 256 << 10;
/// The bounds on waiting for an acknowledgement, as in browsers.
const FIRST_RESEND: Duration = Duration::from_millis(400);
const LATEST_RESEND: Duration = Duration::from_secs(3);
/// How long a description waits for its candidates. Official peers drop those that follow it too closely.
const GATHERING: Duration = Duration::from_millis(300);
/// A peer that is silent for twice this long is gone.
const SILENCE: Duration = Duration::from_secs(6);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Enough to go on trying an address until the other side has learnt ours through a slow relay.
const CHECKS: u16 = 100;
/// Of either side.
pub(crate) const MAX_CANDIDATES: usize = 64;

/// It must be closed, or its sockets stay open.
pub(crate) struct Rtc {
    connection: Box<dyn PeerConnection>,
    role: Role,
    ours: Arc<dyn DataChannel>,
    events: Arc<Events>,
    announced: tokio::sync::Mutex<mpsc::Receiver<Arc<dyn DataChannel>>>,
}

struct Events {
    candidates: mpsc::Sender<String>,
    announced: mpsc::Sender<Arc<dyn DataChannel>>,
    gathered: CancellationToken,
    ended: CancellationToken,
}

impl Rtc {
    /// Also gives our candidates as they are found.
    pub async fn new(options: &RoomOptions, role: Role) -> Result<(Self, mpsc::Receiver<String>)> {
        let ((candidates, found), (announce, announced)) = (mpsc::channel(MAX_CANDIDATES), mpsc::channel(1));
        let (gathered, ended) = Default::default();
        let events = Arc::new(Events { candidates, announced: announce, gathered, ended });
        let policy =
            if options.turn_only { RTCIceTransportPolicy::Relay } else { RTCIceTransportPolicy::All };
        let configuration = RTCConfigurationBuilder::new()
            .with_ice_servers(options.ice_servers.iter().map(ice_server).collect())
            .with_ice_transport_policy(policy);
        let multicast =
            if options.multicast { MulticastDnsMode::QueryOnly } else { MulticastDnsMode::Disabled };
        let settings = SettingEngineBuilder::new()
            .with_multicast_dns_mode(multicast)
            .with_include_loopback_candidate(true)
            .with_sctp_max_inbound_streams(MAX_STREAMS)
            // By default, each burst that overflows the peer's socket would stall the link for a second.
            .with_sctp_max_receive_buffer_size(WINDOW)
            .with_sctp_rack_tlp(true)
            .with_sctp_rto(FIRST_RESEND, FIRST_RESEND, LATEST_RESEND)
            // Without a filter, a wildcard that matches no interface would itself become a candidate.
            .with_ip_filter(|address| !address.is_unspecified())
            .with_ice_timeouts(Some(SILENCE), Some(SILENCE), None)
            .with_ice_connection_attempts(Some(CHECK_INTERVAL), Some(CHECKS))
            .with_prflx_acceptance_min_wait(Some(CHECK_INTERVAL))
            // werift, the official CLI's WebRTC, starts SCTP when it is the offerer. We wait for that only in this role.
            .with_answering_dtls_role(RTCDtlsRole::Server);
        let connection = PeerConnectionBuilder::new()
            .with_configuration(configuration.build())
            .with_setting_engine(settings.build())
            .with_handler(events.clone())
            .with_udp_addrs(ADDRESSES.to_vec())
            .with_data_channel_send_buffer_limit(SEND_BUFFER)
            .build()
            .await?;
        // werift opens stream 1 even where the odd numbers are ours, which only works if that stream is expected.
        let init =
            RTCDataChannelInit { negotiated: (role == Role::Answerer).then_some(1), ..Default::default() };
        match connection.create_data_channel(LABEL, Some(init)).await {
            Ok(ours) => Ok((
                Self { connection: Box::new(connection), role, ours, events, announced: announced.into() },
                found,
            )),
            Err(error) => connection.close().await.and(Err(error)),
        }
    }

    /// Our offer, or our answer once the offer has been taken.
    pub async fn describe(&self) -> Result<String> {
        let description = match self.role {
            Role::Offerer => self.connection.create_offer(None).await?,
            Role::Answerer => self.connection.create_answer(None).await?,
        };
        self.connection.set_local_description(description).await?;
        let _ = tokio::time::timeout(GATHERING, self.events.gathered.cancelled()).await;
        Ok(self.connection.local_description().await.ok_or(Error::ErrConnectionClosed)?.sdp)
    }

    pub async fn take_description(&self, sdp: String) -> Result<()> {
        let description = match self.role {
            Role::Offerer => RTCSessionDescription::answer(sdp)?,
            Role::Answerer => RTCSessionDescription::offer(sdp)?,
        };
        self.connection.set_remote_description(description).await
    }

    /// One that cannot be used is passed over, since another may do.
    pub async fn take_candidate(&self, text: &str) {
        let parsed: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        if let Some(candidate) = parsed["candidate"].as_str().filter(|candidate| !candidate.is_empty()) {
            let candidate = RTCIceCandidateInit { candidate: candidate.to_owned(), ..Default::default() };
            let _ = self.connection.add_ice_candidate(candidate).await;
        }
    }

    /// Waits for the channel. For an answerer, that is the one on which the offerer first speaks.
    pub async fn open(&self) -> Option<impl Channel + use<>> {
        let opened = |channel: Arc<dyn DataChannel>| async move {
            loop {
                match channel.poll().await? {
                    DataChannelEvent::OnOpen if self.role == Role::Offerer => return Some((channel, None)),
                    DataChannelEvent::OnMessage(message) => return Some((channel, Some(message.data))),
                    DataChannelEvent::OnClose => return None,
                    _ => {}
                }
            }
        };
        let mut channels = FuturesUnordered::from_iter([opened(self.ours.clone())]);
        let mut announced = self.announced.lock().await;
        loop {
            tokio::select! {
                Some(first) = channels.next() => {
                    let (channel, first) = first?;
                    return Some(Open { channel, first: Mutex::new(first), ended: self.events.ended.clone() });
                }
                Some(channel) = announced.recv(), if channels.len() == 1 => channels.push(opened(channel)),
                () = self.events.ended.cancelled() => return None,
            }
        }
    }

    pub async fn close(self) {
        let _ = self.connection.close().await;
    }
}

#[async_trait]
impl PeerConnectionEventHandler for Events {
    async fn on_ice_candidate(&self, event: RTCPeerConnectionIceEvent) {
        if let Ok(RTCIceCandidateInit { candidate, .. }) = event.candidate.to_json() {
            let _ = self.candidates.try_send(candidate);
        }
    }

    async fn on_ice_gathering_state_change(&self, state: RTCIceGatheringState) {
        if state == RTCIceGatheringState::Complete {
            self.gathered.cancel();
        }
    }

    async fn on_connection_state_change(&self, state: RTCPeerConnectionState) {
        if matches!(state, RTCPeerConnectionState::Failed | RTCPeerConnectionState::Closed) {
            self.ended.cancel();
        }
    }

    async fn on_data_channel(&self, channel: Arc<dyn DataChannel>) {
        let _ = self.announced.try_send(channel);
    }
}

struct Open {
    channel: Arc<dyn DataChannel>,
    first: Mutex<Option<BytesMut>>,
    ended: CancellationToken,
}

#[async_trait]
impl Channel for Open {
    async fn send(&self, message: &[u8]) -> Option<()> {
        self.channel.send(message.into()).await.ok()
    }

    async fn receive(&self) -> Option<BytesMut> {
        if let Some(first) = self.first.lock().take() {
            return Some(first);
        }
        loop {
            // What arrived before the end is still read.
            let event = tokio::select! {
                biased;
                event = self.channel.poll() => event?,
                () = self.ended.cancelled() => return None,
            };
            match event {
                DataChannelEvent::OnMessage(message) => return Some(message.data),
                DataChannelEvent::OnClosing | DataChannelEvent::OnClose => return None,
                _ => {}
            }
        }
    }
}

/// Says what is wrong with a server's settings.
pub(crate) fn check(server: &IceServer) -> std::result::Result<(), &'static str> {
    match ice_server(server).urls() {
        Ok(_) => Ok(()),
        Err(Error::ErrNoTurnCredentials) => Err("TURN needs a user and a password"),
        Err(_) => Err("expected an address such as stun:HOST:3478 or turn:HOST:3478"),
    }
}

fn ice_server(IceServer { url, user, credential }: &IceServer) -> RTCIceServer {
    RTCIceServer {
        urls: vec![url.trim().to_owned()],
        username: user.clone(),
        credential: credential.expose_secret().to_owned(),
    }
}
