//! Downloads from scripted loopback servers.

use std::time::Duration;

use tempfile::{TempDir, tempdir};
use ureq::Proxy;

use super::test_server::{build_response, start_server};
use super::transfer::{compute_checksum, select_proxy};
use super::*;
use crate::progress::SILENT;

/// RFC 1321 gives this checksum for `CONTENT`.
const FILES: &[(&str, &str)] = &[("data", "f96b697d7cb7938d525a2f31aaf161d0")];
const CONTENT: &str = "message digest";
const DATASET: RemoteDataset =
    RemoteDataset { name: "set", base_url: "", files: FILES, archive_members: &[], classes: None };

fn create_client() -> Client {
    Client { retry_delay: Duration::ZERO, ..Client::DEFAULT }
}

/// Announces all of `CONTENT`, and closes the connection after `byte_count` bytes.
fn build_full_response(byte_count: usize) -> Vec<u8> {
    build_response("200 OK", CONTENT.len(), &CONTENT[..byte_count])
}

fn build_range_response(start: usize, end: usize) -> Vec<u8> {
    let status = format!("206 Partial Content\r\nContent-Range: bytes {start}-{}/{}", end - 1, CONTENT.len());
    build_response(&status, end - start, &CONTENT[start..end])
}

/// Returns the result and the start offset of each request. The last response repeats.
fn fetch_dataset(cache: &TempDir, responses: Vec<Vec<u8>>) -> (Result<()>, Vec<usize>) {
    let (url, requests) = start_server(responses);
    let result = DATASET.fetch_into(cache.path(), &url, &create_client(), SILENT);
    let parse_offset = |line: &String| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok();
    (result, requests.try_iter().map(|lines| lines.iter().find_map(parse_offset).unwrap_or(0)).collect())
}

/// Returns each file as `NAME=CONTENT`, sorted.
fn list_files(cache: &TempDir) -> Vec<String> {
    let format_entry =
        |entry: fs::DirEntry| format!("{}={}", entry.file_name().display(), fs::read_to_string(entry.path()).unwrap());
    let mut files: Vec<_> = fs::read_dir(cache).unwrap().flatten().map(format_entry).collect();
    files.sort();
    files
}

#[test]
fn fetch_resumes_interrupted_download() {
    let (complete, unsatisfiable) = (build_full_response(14), build_response("416 Range Not Satisfiable", 0, ""));
    let one_byte_at_a_time = (1..14).map(|start| build_range_response(start, start + 1)).collect();
    let cases = [
        ("server error", "", vec![build_response("503 Unavailable", 0, ""), vec![], complete.clone()], vec![0, 0, 0]),
        ("disconnect", "", vec![build_full_response(5), build_range_response(5, 14)], vec![0, 5]),
        ("Range ignored", "", vec![build_full_response(5), complete.clone()], vec![0, 5]),
        ("earlier range", "mess", vec![build_range_response(2, 14)], vec![4]),
        ("later range", "mess", vec![build_range_response(6, 14), complete.clone()], vec![4, 0]),
        ("short ranges", "m", one_byte_at_a_time, (1..14).collect()),
        ("complete partial file", CONTENT, vec![unsatisfiable.clone()], vec![14]),
        ("stale partial file", "xxxx", vec![build_range_response(4, 14), complete.clone()], vec![4, 0]),
        ("oversized partial file", "message digest!", vec![unsatisfiable, complete], vec![15, 0]),
    ];
    for (name, partial_content, responses, expected_offsets) in cases {
        let cache = tempdir().unwrap();
        fs::write(cache.path().join("data.part"), partial_content).unwrap();
        let (result, offsets) = fetch_dataset(&cache, responses);
        assert!(result.is_ok(), "{name}: {result:?}");
        assert_eq!((offsets, list_files(&cache)), (expected_offsets, vec![format!("data={CONTENT}")]), "{name}");
    }
}

#[test]
fn fetch_keeps_only_resumable_bytes_after_failure() {
    let cases = [
        (build_response("404 Not Found", 0, ""), "404", 1, vec![]),
        (build_response("503 Unavailable", 0, ""), "503", 5, vec![]),
        (build_response("200 OK", 3, "abc"), "published checksum", 2, vec![]),
        (build_full_response(4), "cannot be downloaded", 5, vec!["data.part=mess"]),
    ];
    for (response, expected_message, expected_request_count, expected_files) in cases {
        let cache = tempdir().unwrap();
        let (result, offsets) = fetch_dataset(&cache, vec![response]);
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected_message) && message.contains("/data"), "{message}");
        assert_eq!(offsets.len(), expected_request_count, "{message}");
        assert_eq!(list_files(&cache), expected_files);
    }
}

#[test]
fn fetch_stops_and_keeps_partial_file_when_cancelled() {
    struct CancellingListener;
    impl Listener for CancellingListener {
        fn is_cancelled(&self) -> bool {
            true
        }
    }
    let (cache, (url, requests)) = (tempdir().unwrap(), start_server(vec![build_full_response(1)]));
    let result = DATASET.fetch_into(cache.path(), &url, &create_client(), &CancellingListener);
    assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    assert_eq!((requests.try_iter().count(), list_files(&cache)), (1, vec!["data.part=m".to_string()]));
}

#[test]
fn fetch_downloads_once_when_run_concurrently() {
    let (cache, (url, requests)) = (tempdir().unwrap(), start_server(vec![build_full_response(14)]));
    let dataset = RemoteDataset { classes: Some("a\nb"), ..DATASET };
    std::thread::scope(|scope| {
        for _ in 0..if cfg!(unix) { 4 } else { 1 } {
            scope.spawn(|| dataset.fetch_into(cache.path(), &url, &create_client(), SILENT).unwrap());
        }
    });
    assert_eq!(requests.try_iter().count(), 1);
    assert_eq!(list_files(&cache), ["classes.txt=a\nb", "data=message digest"]);
}

#[test]
fn fetch_uses_proxy_for_url_scheme() {
    let select_port = |url, variables: &[(&str, &str)]| {
        let get_variable = |name: &str| variables.iter().find(|entry| entry.0 == name).map(|entry| entry.1.into());
        select_proxy(url, get_variable).map(|proxy| proxy.map(|proxy| proxy.port()))
    };
    let variables = [("HTTP_PROXY", "http://proxy:1"), ("https_proxy", "proxy:2"), ("ALL_PROXY", "socks5://proxy:3")];
    assert_eq!(select_port("http://host", &variables).unwrap(), Some(1));
    assert_eq!(select_port("https://host", &variables).unwrap(), Some(2));
    assert_eq!(select_port("http://host", &variables[1..]).unwrap(), Some(3));
    assert_eq!(select_port("https://host", &variables[..1]).unwrap(), None);
    assert!(select_port("http://host", &[("HTTP_PROXY", "a b")]).unwrap_err().to_string().contains("HTTP_PROXY"));

    let (origin_url, origin_requests) = start_server(vec![vec![]]);
    let (proxy_url, proxy_requests) = start_server(vec![build_full_response(14)]);
    let client = Client { proxy: Some(Proxy::new(&proxy_url).unwrap()), ..create_client() };
    DATASET.fetch_into(tempdir().unwrap().path(), &origin_url, &client, SILENT).unwrap();
    assert_eq!(proxy_requests.recv().unwrap()[0], format!("GET {origin_url}/data HTTP/1.1"));
    assert_eq!(origin_requests.try_iter().count(), 0);
}

#[test]
fn fetch_extracts_only_listed_archive_members() {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for name in ["batches/readme.html", "batches/test_batch.bin"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        archive.append_data(&mut header, name, name.as_bytes()).unwrap();
    }
    let (archive, source) = (archive.into_inner().unwrap().finish().unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&source, &archive).unwrap();
    let md5 = compute_checksum::<Md5>(source.path()).unwrap();
    let dataset = RemoteDataset { files: &[("set.tar.gz", &md5)], archive_members: &["test_batch.bin"], ..DATASET };
    let (cache, (url, requests)) =
        (tempdir().unwrap(), start_server(vec![build_response("200 OK", archive.len(), &archive)]));
    (0..2).for_each(|_| dataset.fetch_into(cache.path(), &url, &create_client(), SILENT).unwrap());
    assert_eq!(requests.try_iter().count(), 1);
    assert_eq!(list_files(&cache), ["test_batch.bin=batches/test_batch.bin"]);
}
