//! Runs a job without the GIL, while the calling thread forwards its events to Python and polls for Ctrl-C.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use dimsight::error::{Result, SkippedFile};
use dimsight::progress::{Listener, ProgressEvent, SILENT};
use pyo3::prelude::*;

use crate::conversion::to_py_error;
use crate::thread_pool::{get_thread_pool, try_join_local_pool};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// An instance of the Python class `dimsight._progress.CallContext`.
#[derive(FromPyObject)]
pub struct CallContext<'py>(Bound<'py, PyAny>);

impl<'py> CallContext<'py> {
    pub fn py(&self) -> Python<'py> {
        self.0.py()
    }

    /// Runs `job` on a thread pool. An exception from a signal handler or from the progress display cancels the job,
    /// and is raised once the job has returned.
    pub fn run<T: Send>(&self, job: impl FnOnce(&dyn Listener) -> Result<T> + Send) -> PyResult<T> {
        let pool = get_thread_pool(self.get_thread_count()?).map_err(to_py_error)?;
        let (queue, context) = (EventQueue::default(), self.0.as_unbound());
        let mut result = None;
        self.py().detach(|| {
            // No message is sent: the channel disconnects when the job returns or panics.
            let (sender, receiver) = mpsc::channel::<Infallible>();
            pool.in_place_scope(|scope| -> PyResult<()> {
                scope.spawn(|_| {
                    result = Some(job(&queue));
                    drop(sender);
                });
                while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    Python::attach(|py| py.check_signals().and_then(|()| queue.flush_events(context.bind(py))))
                        .inspect_err(|_| queue.is_cancelled.store(true, Ordering::Relaxed))?;
                }
                Ok(())
            })
        })?;
        // The job is complete, so its last progress event must not open a progress bar.
        queue.lock_pending().progress = None;
        queue.flush_events(&self.0)?;
        result.expect("the scope waits for the job").map_err(to_py_error)
    }

    /// Runs a job that is too short for progress or Ctrl-C to matter. The calling thread takes part if it can, which
    /// avoids waking one thread to start the job and another to return from it.
    pub fn run_inline<T: Send>(&self, job: impl FnOnce(&dyn Listener) -> Result<T> + Send) -> PyResult<T> {
        if self.get_thread_count()?.is_none() && try_join_local_pool() {
            return self.py().detach(|| job(SILENT)).map_err(to_py_error);
        }
        self.run(job)
    }

    fn get_thread_count(&self) -> PyResult<Option<usize>> {
        self.0.getattr(pyo3::intern!(self.py(), "thread_count"))?.extract()
    }
}

/// Buffers the events of a job until the calling thread, which can take the GIL, flushes them.
#[derive(Default)]
struct EventQueue {
    pending: Mutex<PendingEvents>,
    is_cancelled: AtomicBool,
}

#[derive(Default)]
struct PendingEvents {
    /// The task, fraction and message of the latest progress event.
    progress: Option<(String, f64, String)>,
    /// The topic and text of each note.
    notes: Vec<(String, String)>,
    skipped_files: Vec<String>,
}

impl EventQueue {
    fn lock_pending(&self) -> MutexGuard<'_, PendingEvents> {
        self.pending.lock().expect("no panic occurs under the lock")
    }

    fn flush_events(&self, context: &Bound<PyAny>) -> PyResult<()> {
        let PendingEvents { progress, notes, skipped_files } = std::mem::take(&mut *self.lock_pending());
        context.call_method1("handle_events", (progress, notes, skipped_files)).map(drop)
    }
}

impl Listener for EventQueue {
    fn on_progress(&self, ProgressEvent { task, fraction, message }: ProgressEvent) {
        self.lock_pending().progress = Some((task.into(), fraction, message.into()));
    }

    fn on_note(&self, topic: &str, text: &str) {
        self.lock_pending().notes.push((topic.into(), text.into()));
    }

    fn on_skipped(&self, files: &[SkippedFile]) {
        self.lock_pending().skipped_files.extend(files.iter().map(ToString::to_string));
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}
