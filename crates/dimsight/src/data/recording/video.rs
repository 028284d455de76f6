//! Video, which the user's `ffmpeg` program decodes to a stream of PAM images.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::{self, JoinHandle};

use super::frames::{FrameSink, convert_frame};
use super::raw::RawFormat;
use crate::error::{Error, Result};
use crate::frame::{Format, SampleType, Size};
use crate::fs::input::LocalFile;
use crate::image_io::find::has_extension;

pub(super) const EXTENSIONS: [&str; 20] = [
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "mjpeg", "mjpg", "mpg", "mpeg", "ts", "mts", "m2ts", "wmv", "flv",
    "3gp", "y4m", "h264", "h265", "hevc",
];
/// The demuxers that read nothing but their input. Playlists, such as `hls` and `concat`, open other files and URLs.
const DEMUXERS: &str = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,nut,ivf,ogg,h264,hevc,m4v,mjpeg,mpjpeg,\
    yuv4mpegpipe,jpeg_pipe,png_pipe,pgm_pipe,ppm_pipe,pam_pipe,bmp_pipe";
/// The pixels of 8K video, with the padding that decoders add.
const MAX_FRAME_PIXELS: usize = 8192 * 4352;
/// Many cameras write MJPEG with these defects, which do not affect the pixels.
const HARMLESS_MESSAGES: [&str; 3] = ["APP fields", "EOI missing", "Last message repeated"];
const SCALE_FLAGS: &str = "bicubic+accurate_rnd+full_chroma_int";
const MAX_MESSAGE_BYTES: u64 = 4096;

pub(super) fn probe(path: &Path) -> Result<Format> {
    let file = LocalFile::new(path).map_err(|cause| Error::io(path, cause))?;
    let mut decoder = Decoder::start(Input::File(&file), String::new())?;
    match decoder.read_header()? {
        Some(header) => Ok(header.to_format()),
        None => Err(decoder.finish().err().unwrap_or_else(create_no_frames_error)),
    }
}

pub(super) fn read_file(path: &Path, fps: Option<f64>, format: &Format, sink: FrameSink) -> Result<()> {
    let file = LocalFile::new(path).map_err(|cause| Error::io(path, cause))?;
    let mut decoder = Decoder::start(Input::File(&file), build_filters(fps, format))?;
    decoder.may_be_multipart = has_extension(path, &["mjpeg", "mjpg"]);
    decoder.read_frames(format, sink)
}

pub(super) fn read_stream(
    stream: impl Read + Send + 'static,
    fps: Option<f64>,
    format: &Format,
    sink: FrameSink,
) -> Result<()> {
    let mut decoder = Decoder::start(Input::Stream(Box::new(stream)), build_filters(fps, format))?;
    decoder.may_be_multipart = true;
    decoder.read_frames(format, sink)
}

/// Returns the filters that sample and shrink the frames, each followed by a comma.
fn build_filters(fps: Option<f64>, format: &Format) -> String {
    // This keeps the first frame of each interval. The `fps` filter would repeat frames of a slower video.
    let sampling = fps.map(|fps| format!("select='isnan(prev_t)+gt(floor(t*{fps}+0.001),floor(prev_t*{fps}+0.001))',"));
    // With a margin, the region that is then cropped or padded has the same position as in an image.
    let (factor, aspect_option) = if format.resize.is_stretch() { (1, "disable") } else { (4, "increase") };
    let [width, height] = [format.size.width, format.size.height].map(|length| factor * length);
    // Converting full-size frames to RGB would take longer than decoding them. 16-bit values must stay exact.
    let scaling = (format.levels.sample == SampleType::U8).then(|| {
        format!("scale='min(iw,{width})':'min(ih,{height})':force_original_aspect_ratio={aspect_option}:flags={SCALE_FLAGS},")
    });
    sampling.into_iter().chain(scaling).collect()
}

enum Input<'a> {
    File(&'a LocalFile),
    Stream(Box<dyn Read + Send>),
}

/// A running `ffmpeg`, which is killed on drop.
struct Decoder {
    process: Child,
    output: BufReader<ChildStdout>,
    /// Returns the first error message.
    message_reader: Option<JoinHandle<Option<String>>>,
    /// Whether the input may be multipart MJPEG, whose last boundary ffmpeg reports as invalid data.
    may_be_multipart: bool,
}

impl Decoder {
    fn start(input: Input, filters: String) -> Result<Self> {
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-loglevel", "error", "-format_whitelist", DEMUXERS]);
        command.args(["-max_pixels", &MAX_FRAME_PIXELS.to_string(), "-threads"]);
        match &input {
            // The prefix keeps a name from being read as an option or as another protocol.
            Input::File(file) => command
                .args([&rayon::current_num_threads().min(16).to_string(), "-protocol_whitelist", "file", "-i"])
                .arg(OsString::from_iter(["file:".as_ref(), file.path().as_os_str()]))
                .stdin(Stdio::null()),
            // Each decoding thread, and the analysis of the stream, would delay a camera's frames.
            Input::Stream(_) => command
                .args(["1", "-analyzeduration", "100000", "-fpsprobesize", "0"])
                .args(["-protocol_whitelist", "pipe", "-i", "pipe:0"])
                .stdin(Stdio::piped()),
        };
        command.args(["-map", "0:V:0", "-vf", &format!("{filters}format=rgb24|gray|gray16be")]);
        command.args(["-fps_mode", "passthrough", "-threads", "1", "-c:v", "pam", "-f", "image2pipe"]);
        command.args(["-flush_packets", "1", "pipe:1"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.env_remove("FFREPORT").spawn().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => {
                Error::unsupported("reading video needs ffmpeg, which is not on the PATH; install version 5.1 or later")
            }
            _ => Error::unsupported(format!("cannot start ffmpeg ({cause})")).with_source(cause),
        })?;
        if let (Input::Stream(mut stream), Some(mut pipe)) = (input, process.stdin.take()) {
            // The thread is not joined, since it may be blocked in a read when ffmpeg exits.
            thread::spawn(move || io::copy(&mut stream, &mut pipe));
        }
        let (output, messages) = process.stdout.take().zip(process.stderr.take()).expect("both outputs are piped");
        let message_reader = Some(thread::spawn(move || find_first_error(BufReader::new(messages))));
        Ok(Self { process, output: BufReader::new(output), message_reader, may_be_multipart: false })
    }

    fn read_frames(mut self, format: &Format, sink: FrameSink) -> Result<()> {
        let mut has_frames = false;
        while let Some(header) = self.read_header()? {
            let Ok(Some(frame)) = header.read_frame(&mut self.output) else { break };
            sink(convert_frame(frame, format))?;
            has_frames = true;
        }
        self.finish().and_then(|()| has_frames.then_some(()).ok_or_else(create_no_frames_error))
    }

    /// Reads the header of a PAM image. Returns `None` at the end of the output.
    fn read_header(&mut self) -> Result<Option<RawFormat>> {
        let lines = self.output.by_ref().take(MAX_MESSAGE_BYTES).lines().map_while(io::Result::ok);
        let lines: Vec<_> = lines.take_while(|line| line != "ENDHDR").collect();
        let get_field = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        let [Some(width), Some(height), Some(depth), Some(max_value)] =
            ["WIDTH", "HEIGHT", "DEPTH", "MAXVAL"].map(get_field)
        else {
            return Ok(None);
        };
        let header = RawFormat::from_pam(Size::new(width, height).validate()?, depth, max_value);
        header.map(Some).ok_or(Error::unsupported("ffmpeg returned an unexpected pixel format"))
    }

    /// Fails if ffmpeg did. It reports a truncated or corrupt file only in its messages.
    fn finish(mut self) -> Result<()> {
        _ = io::copy(&mut self.output, &mut io::sink());
        let status = self.process.wait().map_err(|cause| Error::io("ffmpeg", cause))?;
        let reason = match self.message_reader.take().and_then(|reader| reader.join().ok()?) {
            None if status.success() => return Ok(()),
            Some(message) if status.success() && self.may_be_multipart && is_demuxing_error(&message) => return Ok(()),
            None => format!("ffmpeg ended with {status}"),
            Some(message) if message.contains("not on whitelist") => {
                "it is a playlist, or in a container that is not read; convert it to MP4".into()
            }
            Some(message) if message.contains("fps_mode") => "ffmpeg is too old; install version 5.1 or later".into(),
            Some(message) => {
                format!("ffmpeg reports: {message:.200}; check the file, and that it is at most 8K")
            }
        };
        Err(Error::invalid_data(format!("the video cannot be decoded completely: {reason}")))
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        // Both calls fail only if the process has already ended.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Reads `messages` to the end, so that ffmpeg never blocks, and returns the first that matters.
fn find_first_error(mut messages: impl BufRead) -> Option<String> {
    let (mut first_message, mut line) = (None, Vec::new());
    while messages.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
        let text = String::from_utf8_lossy(&line);
        if first_message.is_none() && !HARMLESS_MESSAGES.iter().any(|harmless| text.contains(harmless)) {
            // A message starts with the component and its address, as in `[mov @ 0x5581]`.
            first_message = text.rsplit("] ").next().map(|message| message.trim().into());
        }
        line.clear();
    }
    first_message
}

/// Older versions start this message with the input's URL.
fn is_demuxing_error(message: &str) -> bool {
    ["file:", "pipe:", "Error during demuxing"].iter().any(|prefix| message.starts_with(prefix))
}

fn create_no_frames_error() -> Error {
    Error::invalid_data("the video has no frames; check the file")
}
