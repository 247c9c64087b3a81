use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use livesync::{Observer, Phase, Progress};

/// A progress bar on stderr, if that is a terminal. It is cleared when it is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    /// Shows the progress of `work`.
    pub async fn during<T>(work: impl AsyncFnOnce(&Observer) -> T) -> T {
        let bar = Self(ProgressBar::no_length());
        work(&bar.observer()).await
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
                bar.enable_steady_tick(Duration::from_millis(100));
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
    let template = if has_total {
        format!("{label:>11} [{{bar:30.cyan/blue}}] {amounts}")
    } else {
        format!("{label:>11} {{spinner}}")
    };
    ProgressStyle::with_template(&template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .progress_chars("=> ")
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
