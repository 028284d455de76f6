//! A recording in a dataset, whose number of frames is known only after it has been read.

use std::sync::OnceLock;

use crate::data::builder::FrameFailure;
use crate::data::frame_storage::{append_frame_slot, store_frame};
use crate::data::recording::{Recording, ShapeHint};
use crate::error::{Error, Result};
use crate::frame::{Format, Frame};

pub(crate) struct RecordingEntry {
    pub recording: Recording,
    /// Is cached, since probing a video starts a process.
    source_format: OnceLock<Format>,
    frame_count: OnceLock<usize>,
}

/// The stored frames of a recording, with a slot for each failure. An error of the complete file is the last of these.
#[derive(Default)]
pub(super) struct DecodedFrames {
    pub pixels: Vec<u8>,
    pub slot_count: usize,
    pub failures: Vec<FrameFailure>,
}

impl RecordingEntry {
    pub(super) fn new(recording: Recording) -> Self {
        Self { recording, source_format: OnceLock::new(), frame_count: OnceLock::new() }
    }

    /// Returns the number of usable frames, or `None` if the recording has not been read.
    pub(super) fn frame_count(&self) -> Option<usize> {
        self.frame_count.get().copied()
    }

    pub(super) fn probe(&self, hint: ShapeHint) -> Result<Format> {
        match self.source_format.get() {
            Some(&format) if !self.recording.is_log() => Ok(format),
            _ => self.recording.probe(hint).inspect(|&format| _ = self.source_format.set(format)),
        }
    }

    /// Fails only if `report_progress` does, or if the frames do not fit in memory.
    pub(super) fn decode(&self, format: &Format, report_progress: impl Fn() -> Result<()>) -> Result<DecodedFrames> {
        let (mut decoded, mut is_fatal) = (DecodedFrames::default(), false);
        let result = self.recording.read_frames(format, &mut |frame| {
            decoded.push(frame, format).and_then(|()| report_progress()).inspect_err(|_| is_fatal = true)
        });
        match result {
            Err(error) if is_fatal => return Err(error),
            Err(error) => decoded.push(Err(error), format)?,
            Ok(()) if decoded.slot_count == 0 => {
                decoded.push(Err(Error::invalid_data("the file is empty; remove it")), format)?;
            }
            Ok(()) => {}
        }
        _ = self.frame_count.set(decoded.slot_count - decoded.failures.len());
        Ok(decoded)
    }
}

impl DecodedFrames {
    fn push(&mut self, frame: Result<Frame>, format: &Format) -> Result<()> {
        let slot = append_frame_slot(&mut self.pixels, format)?;
        match frame {
            Ok(frame) => store_frame(&frame, slot),
            Err(error) => self.failures.push((self.slot_count, error.reason())),
        }
        self.slot_count += 1;
        Ok(())
    }
}
