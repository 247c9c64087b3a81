use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use livesync::{Observer, Phase, Progress};

const SHOW_AFTER: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// A progress bar on stderr, if that is a terminal. It is cleared when it is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    /// Shows the progress of `work`.
    pub async fn during<T>(work: impl AsyncFnOnce(&Observer) -> T) -> T {
        let bar = Self(ProgressBar::no_length());
        let observer = bar.observer();
        let mut work = std::pin::pin!(work(&observer));
        if let Ok(outcome) = tokio::time::timeout(SHOW_AFTER, &mut work).await {
            return outcome;
        }
        // A server that is slow or down gives no progress to show.
        if !bar.0.is_hidden() && bar.0.length().is_none() {
            bar.0.set_style(template("    Waiting {spinner} {elapsed}"));
            bar.0.enable_steady_tick(TICK);
        }
        work.await
    }

    fn observer(&self) -> Observer {
        let (bar, shown) = (self.0.clone(), Mutex::new(None));
        Arc::new(move |Progress { phase, done, total }| {
            let stage = Some((phase, total > 0));
            if !bar.is_hidden()
                && shown.lock().is_ok_and(|mut shown| std::mem::replace(&mut *shown, stage) != stage)
            {
                bar.reset();
                bar.set_style(style(phase, total > 0));
                bar.enable_steady_tick(TICK);
            }
            bar.set_length(total.max(done));
            bar.set_position(done);
        })
    }
}

fn style(phase: Phase, has_total: bool) -> ProgressStyle {
    let (label, amounts) = match phase {
        Phase::Fetching => ("Fetching", "{human_pos}/{human_len} documents"),
        Phase::Collecting => ("Collecting", "{human_pos}/{human_len} chunks"),
        Phase::Restoring => ("Restoring", "{human_pos}/{human_len} documents"),
        Phase::Checking => ("Checking", "{human_pos}/{human_len} files"),
        Phase::Downloading => ("Downloading", "{bytes}/{total_bytes} {bytes_per_sec}"),
        Phase::Uploading => ("Uploading", "{bytes}/{total_bytes} {bytes_per_sec}"),
    };
    template(&if has_total {
        format!("{label:>11} [{{bar:30.cyan/blue}}] {amounts} {{elapsed}}")
    } else {
        format!("{label:>11} {{spinner}}")
    })
}

fn template(text: &str) -> ProgressStyle {
    ProgressStyle::with_template(text).unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ")
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
