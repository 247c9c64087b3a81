//! Whether compression pays. It takes a quarter or more off every body, but on a fast link that saves less time than
//! it costs. The address cannot tell: a tunnel to a distant server begins on loopback.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Bytes a second, well above 100 Mbit/s, and well below what two small cores can deflate and inflate.
const FAST: f64 = 20e6;
/// A smaller transfer shows the round trip rather than the rate.
const TELLING_BYTES: usize = 64 << 10;
/// Transfers overlap, so the rate is taken over several.
const TRANSFERS: usize = 12;
/// How long a link counts as fast without showing it again. A laptop moves between networks.
const MEMORY: Duration = Duration::from_secs(10);

/// One direction of the way to a server.
#[derive(Default)]
pub(crate) struct Link(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// When each of the latest transfers began, and its bytes on the wire.
    transfers: VecDeque<(Instant, usize)>,
    fast_until: Option<Instant>,
}

impl Link {
    pub fn is_fast(&self) -> bool {
        self.0.lock().fast_until > Some(Instant::now())
    }

    /// Notes a transfer that has just ended. Its time includes the server's, so the link is at least this fast.
    pub fn note(&self, began: Instant, bytes: usize) {
        if bytes < TELLING_BYTES {
            return;
        }
        let (mut record, now) = (self.0.lock(), Instant::now());
        record.transfers.truncate(TRANSFERS - 1);
        record.transfers.push_front((began, bytes));
        let is_fast_since = |start: Instant| {
            let later = record.transfers.iter().filter(|(began, _)| *began >= start);
            later.map(|(_, bytes)| *bytes as f64).sum::<f64>() > FAST * (now - start).as_secs_f64()
        };
        if record.transfers.iter().any(|(began, _)| is_fast_since(*began)) {
            record.fast_until = Some(now + MEMORY);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// Six transfers of 2 MB share the link, and end together.
    async fn burst(link: &Link, bytes_a_second: f64) {
        let began = Instant::now();
        advance(Duration::from_secs_f64(12e6 / bytes_a_second)).await;
        (0..6).for_each(|_| link.note(began, 2_000_000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_is_fast_only_while_it_shows_it() {
        let link = Link::default();
        for (bytes_a_second, is_fast) in [(12.5e6, false), (12.5e6, false), (60e6, true), (1e6, false)] {
            burst(&link, bytes_a_second).await;
            assert_eq!(link.is_fast(), is_fast, "at {bytes_a_second}");
        }
    }
}
