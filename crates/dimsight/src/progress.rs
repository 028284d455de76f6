//! Progress reporting and cancellation.

use crate::error::{Error, Result, SkippedFile};

#[derive(Clone, Copy, Debug)]
pub struct ProgressEvent<'a> {
    pub task: &'a str,
    /// The completed fraction of the task, from 0 to 1.
    pub fraction: f64,
    /// The latest metrics, as text.
    pub message: &'a str,
}

/// Receives the events of a job, and can cancel it. Any thread may call it. `()` ignores all events.
pub trait Listener: Sync {
    /// Is called often, so it should return quickly.
    fn on_progress(&self, _event: ProgressEvent) {}

    fn on_note(&self, _topic: &str, _text: &str) {}

    /// Receives the files that the job continues without.
    fn on_skipped(&self, _files: &[SkippedFile]) {}

    /// Is polled after each progress event. If it returns true, the job ends with [`Error::Cancelled`].
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Listener for () {}

pub const SILENT: &dyn Listener = &();

impl dyn Listener + '_ {
    /// Sends `event`, and fails if the job has been cancelled.
    pub fn report(&self, event: ProgressEvent) -> Result<()> {
        self.on_progress(event);
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Is [`Self::report`] for a task that counts its items.
    pub fn report_count(&self, task: &str, completed_count: usize, total_count: usize) -> Result<()> {
        self.report(ProgressEvent { task, fraction: completed_count as f64 / total_count.max(1) as f64, message: "" })
    }

    /// Returns a listener that sends progress events to `on_progress`, and everything else to this one.
    pub fn intercept_progress(&self, on_progress: impl Fn(ProgressEvent) + Sync) -> impl Listener {
        Interceptor { inner: self, on_progress }
    }

    /// Returns a listener that reports all progress under the name `task`.
    pub fn with_task(&self, task: &str) -> impl Listener {
        self.intercept_progress(move |event| self.on_progress(ProgressEvent { task, ..event }))
    }
}

struct Interceptor<'a, F> {
    inner: &'a dyn Listener,
    on_progress: F,
}

impl<F: Fn(ProgressEvent) + Sync> Listener for Interceptor<'_, F> {
    fn on_progress(&self, event: ProgressEvent) {
        (self.on_progress)(event);
    }

    fn on_note(&self, topic: &str, text: &str) {
        self.inner.on_note(topic, text);
    }

    fn on_skipped(&self, files: &[SkippedFile]) {
        self.inner.on_skipped(files);
    }

    fn is_cancelled(&self) -> bool {
        self.inner.is_cancelled()
    }
}
