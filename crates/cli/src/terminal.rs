//! Prints results on standard output, and progress and diagnostics on standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dimsight::error::{Error, Result, SkippedFile};
use dimsight::progress::{Listener, ProgressEvent};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use serde_json::Value;

const PROGRESS_BAR_LENGTH: u64 = 10_000;
/// The interval between progress lines when standard error is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Terminal {
    prints_json: bool,
    is_quiet: bool,
    progress: Mutex<Option<TaskProgress>>,
    is_output_closed: AtomicBool,
}

struct TaskProgress {
    bar: ProgressBar,
    last_log_time: Instant,
}

impl TaskProgress {
    fn new(task: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:24} {percent:>3}%, {eta} left  {wide_msg}");
        let bar = ProgressBar::new(PROGRESS_BAR_LENGTH).with_style(style.expect("the template is valid"));
        Self { bar: bar.with_prefix(task.to_string()), last_log_time: Instant::now() }
    }
}

fn print_diagnostic(label: &str, message: impl Display) {
    // A failure to write to standard error cannot be reported anywhere.
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

impl Terminal {
    pub fn new(prints_json: bool, is_quiet: bool) -> Self {
        Self { prints_json, is_quiet, progress: Mutex::new(None), is_output_closed: AtomicBool::new(false) }
    }

    pub fn print_error(&self, error: &Error) {
        self.clear_bar();
        print_diagnostic("error", error);
    }

    /// Prints `json` or `text`. A broken pipe cancels the job without an error, so that it can be piped to `head`.
    pub fn print_result(&self, json: Value, text: &dyn Display) -> Result<()> {
        self.clear_bar();
        match writeln!(io::stdout(), "{}", if self.prints_json { &json } else { text }) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => self.is_output_closed.store(true, Ordering::Relaxed),
            result => result.map_err(|cause| Error::io("standard output", cause))?,
        }
        Ok(())
    }

    fn lock_progress(&self) -> MutexGuard<'_, Option<TaskProgress>> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn clear_bar(&self) {
        *self.lock_progress() = None;
    }
}

impl Listener for Terminal {
    fn on_progress(&self, ProgressEvent { task, fraction, message }: ProgressEvent) {
        if self.is_quiet {
            return;
        }
        let mut progress = self.lock_progress();
        progress.take_if(|progress| progress.bar.prefix() != task);
        let TaskProgress { bar, last_log_time } = progress.get_or_insert_with(|| TaskProgress::new(task));
        bar.set_position((fraction * PROGRESS_BAR_LENGTH as f64) as u64);
        bar.set_message(message.to_string());
        if last_log_time.elapsed() > LOG_INTERVAL && !io::stderr().is_terminal() {
            print_diagnostic(task, format!("{:.0}%, {:#} left  {message}", 100.0 * fraction, HumanDuration(bar.eta())));
            *last_log_time = Instant::now();
        }
    }

    fn on_note(&self, topic: &str, text: &str) {
        self.clear_bar();
        if !self.is_quiet {
            print_diagnostic(topic, text);
        }
    }

    fn is_cancelled(&self) -> bool {
        self.is_output_closed.load(Ordering::Relaxed)
    }

    /// Skipped files are printed even with `--quiet`.
    fn on_skipped(&self, files: &[SkippedFile]) {
        self.clear_bar();
        files.iter().for_each(|file| print_diagnostic("skipped", file));
    }
}
