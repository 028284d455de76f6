//! Downloads one URL to a file, with retries, resumption and a checksum.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use md5::Digest;
use ureq::http::{Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use crate::error::{Error, Result};

/// The download limit. The largest file is SVHN's training split, at 182 MB.
const MAX_BYTES: u64 = 256 << 20;
const BUFFER_BYTES: usize = 1 << 18;
const TIMEOUT: Duration = Duration::from_secs(30);
/// The maximum number of consecutive retries that add no bytes to the file.
const MAX_RETRIES: u32 = 4;

/// Receives the completed and the total byte count. An error ends the download.
type ProgressCallback<'a> = &'a dyn Fn(usize, usize) -> Result<()>;

pub(crate) struct Client {
    pub proxy: Option<Proxy>,
    /// The delay before the first retry. It doubles for each further retry.
    pub retry_delay: Duration,
    /// No retry starts once this much time has passed without a new byte.
    pub max_stall: Duration,
    /// The timeout for resolving the host, and again for connecting to it.
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    /// It is not sent to the target of a redirect.
    pub bearer_token: Option<String>,
    /// The remedy that ends an error message.
    pub hint: &'static str,
}

/// The reason why one request did not complete the file.
#[derive(Debug, thiserror::Error)]
enum TransferError {
    #[error(transparent)]
    Network(#[from] ureq::Error),
    #[error(transparent)]
    Disk(#[from] io::Error),
    #[error(transparent)]
    Callback(#[from] Error),
}

impl Client {
    pub const DEFAULT: Self = Self {
        proxy: None,
        retry_delay: Duration::from_millis(250),
        max_stall: Duration::MAX,
        connect_timeout: TIMEOUT,
        read_timeout: TIMEOUT,
        bearer_token: None,
        hint: "try again, or download the dataset manually and pass its directory",
    };

    /// Creates a client with the proxy that the environment selects for `url`.
    pub fn from_env(url: &str) -> Result<Self> {
        let is_exempt = Proxy::try_from_env().zip(url.parse().ok()).is_some_and(|(proxy, uri)| proxy.is_no_proxy(&uri));
        let proxy = if is_exempt { None } else { select_proxy(url, |name| std::env::var(name).ok())? };
        Ok(Self { proxy, ..Self::DEFAULT })
    }

    /// Completes `partial_path`, which an earlier run may have started. After an error, the file remains only if a
    /// later run can resume it.
    pub fn download<D: Digest>(
        &self,
        url: &str,
        partial_path: &Path,
        checksum: &str,
        report_progress: ProgressCallback,
    ) -> Result<()> {
        let (to_io_error, hint) = (|cause| Error::io(partial_path, cause), self.hint);
        // A mismatch can come from a stale partial file, so the download starts from the beginning once more.
        for _ in 0..2 {
            match self.transfer_with_retries(url, partial_path, report_progress) {
                Ok(()) if compute_checksum::<D>(partial_path).map_err(to_io_error)? == checksum => return Ok(()),
                Ok(()) => fs::remove_file(partial_path).map_err(to_io_error)?,
                Err(TransferError::Disk(cause)) => return Err(to_io_error(cause)),
                Err(TransferError::Callback(error)) => return Err(error),
                Err(TransferError::Network(cause)) => {
                    if !(1..MAX_BYTES).contains(&get_length(partial_path)) {
                        fs::remove_file(partial_path).ok();
                    }
                    return Err(
                        Error::invalid_file(url, format!("cannot be downloaded ({cause}); {hint}")).with_source(cause)
                    );
                }
            }
        }
        Err(Error::invalid_file(url, format!("does not match its published checksum {checksum}; {hint}")))
    }

    fn transfer_with_retries(
        &self,
        url: &str,
        path: &Path,
        report_progress: ProgressCallback,
    ) -> std::result::Result<(), TransferError> {
        let (mut max_length, mut retry_count, mut progress_time) = (get_length(path), 0, Instant::now());
        loop {
            match self.transfer(url, path, report_progress) {
                Err(TransferError::Network(cause)) if is_transient(&cause) => {
                    if get_length(path) > max_length {
                        (max_length, retry_count, progress_time) = (get_length(path), 0, Instant::now());
                    } else if retry_count == MAX_RETRIES || progress_time.elapsed() > self.max_stall {
                        return Err(cause.into());
                    }
                    std::thread::sleep(self.retry_delay * (1 << retry_count));
                    retry_count += 1;
                }
                result => return result,
            }
        }
    }

    /// Requests the bytes that `path` lacks.
    fn transfer(
        &self,
        url: &str,
        path: &Path,
        report_progress: ProgressCallback,
    ) -> std::result::Result<(), TransferError> {
        let mut file = File::options().create(true).append(true).open(path)?;
        let mut length = file.metadata()?.len();
        let response = match self.send_request(url, length, RootCerts::PlatformVerifier) {
            // The system has no root certificates, as in a minimal container.
            Err(ureq::Error::Rustls(rustls::Error::General(_))) => self.send_request(url, length, RootCerts::WebPki)?,
            // Nothing follows the bytes in the file. The checksum decides whether they are correct.
            Err(ureq::Error::StatusCode(416)) if length > 0 => return Ok(()),
            response => response?,
        };
        let create_error = |message| TransferError::Network(io::Error::other(message).into());
        let (start, total) = match response.status() {
            StatusCode::PARTIAL_CONTENT => parse_content_range(&response).unwrap_or((u64::MAX, None)),
            _ => (0, response.body().content_length()),
        };
        if start != length {
            length = if start < length { start } else { 0 };
            // A file that is open for appending cannot be truncated on Windows.
            File::options().write(true).open(path)?.set_len(length)?;
            if start != length {
                return Err(create_error("the server sent a range other than the requested one"));
            }
        }
        let mut body = response.into_body().into_with_config().limit(MAX_BYTES.saturating_sub(length)).reader();
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = body.read(&mut buffer).map_err(ureq::Error::from)? {
            file.write_all(&buffer[..count])?;
            length += count as u64;
            report_progress(length as usize, total.unwrap_or(MAX_BYTES) as usize)?;
        }
        if total.is_some_and(|total| length < total) {
            return Err(create_error("the response ended before the end of the file"));
        }
        Ok(file.sync_all()?)
    }

    fn send_request(
        &self,
        url: &str,
        offset: u64,
        roots: RootCerts,
    ) -> std::result::Result<Response<Body>, ureq::Error> {
        #[allow(deprecated, reason = "the other provider takes minutes to build, and these files are public")]
        let tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder().tls_config(tls.root_certs(roots).build()).proxy(self.proxy.clone());
        let config = config.timeout_resolve(Some(self.connect_timeout)).timeout_connect(Some(self.connect_timeout));
        let mut request = config.timeout_per_read(Some(self.read_timeout)).build().new_agent().get(url);
        if let Some(token) = &self.bearer_token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        if offset == 0 { request.call() } else { request.header(header::RANGE, format!("bytes={offset}-")).call() }
    }
}

/// The variable for the URL's scheme takes precedence, as in curl. `Proxy::try_from_env` ignores the scheme.
pub(super) fn select_proxy(url: &str, get_variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let is_https = url.to_lowercase().starts_with("https:");
    let names = if is_https { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    let mut names = names.into_iter().chain(["all_proxy", "ALL_PROXY"]);
    let variable = names.find_map(|name| Some((name, get_variable(name).filter(|value| !value.is_empty())?)));
    // The value may contain a password, so the error omits it.
    let create_error =
        |name| Error::invalid_argument(format!("{name} is not a proxy URL; set it to http://HOST:PORT, or unset it"));
    variable.map(|(name, value)| Proxy::new(&value).map_err(|_| create_error(name))).transpose()
}

fn is_transient(error: &ureq::Error) -> bool {
    use ureq::Error::{ConnectionFailed, Io, Protocol, StatusCode, Timeout};
    match error {
        // This is how rustls reports a rejected certificate.
        Io(cause) => cause.kind() != ErrorKind::InvalidData,
        _ => matches!(error, StatusCode(408 | 429 | 500..) | Timeout(_) | ConnectionFailed | Protocol(_)),
    }
}

/// Returns the first offset and the total length in `bytes FIRST-LAST/TOTAL`.
fn parse_content_range(response: &Response<Body>) -> Option<(u64, Option<u64>)> {
    let range = response.headers().get(header::CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    Some((range.split_once('-')?.0.parse().ok()?, range.split_once('/')?.1.parse().ok()))
}

fn get_length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

/// Returns the checksum in hexadecimal.
pub(super) fn compute_checksum<D: Digest>(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, D::new(), vec![0; BUFFER_BYTES]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(format_hex(&hasher.finalize()))
}

pub(crate) fn format_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
