//! Downloads from scripted loopback servers.

use std::fs;
use std::path::Path;

use tempfile::tempdir;
use walkdir::WalkDir;

use crate::data::download::test_server::{build_response, start_server};
use crate::error::Result;
use crate::model::backbone::catalog::PublishedWeights;
use crate::model::backbone::hub::Hub;
use crate::progress::SILENT;

/// FIPS 180 gives this checksum for `CONTENT`.
const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const CONTENT: &str = "abc";
const WEIGHTS: PublishedWeights = PublishedWeights { name: "net.tag", revision: "0123", sha256: SHA256 };
const SNAPSHOT: &str = "hub/models--timm--net.tag/snapshots/0123/model.safetensors";

/// Returns the result, and the header lines of each request. The last of `responses` repeats.
fn fetch_weights(
    home: &Path,
    variables: &[(&str, &str)],
    responses: Vec<Vec<u8>>,
) -> (Result<Vec<u8>>, Vec<Vec<String>>) {
    let (url, requests) = start_server(responses);
    let variables = [variables, &[("HF_HOME", home.to_str().unwrap()), ("HF_ENDPOINT", &url)]].concat();
    let hub = Hub::from_variables(|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()));
    (hub.unwrap().fetch_weights(WEIGHTS, SILENT), requests.try_iter().collect())
}

fn build_valid_responses() -> Vec<Vec<u8>> {
    vec![build_response("200 OK", CONTENT.len(), CONTENT)]
}

fn count_files(directory: &Path) -> usize {
    WalkDir::new(directory).into_iter().flatten().filter(|entry| !entry.file_type().is_dir()).count()
}

#[test]
fn fetch_downloads_once_into_the_standard_layout() {
    let home = tempdir().unwrap();
    let (result, requests) = fetch_weights(home.path(), &[("HF_TOKEN", "example")], build_valid_responses());
    assert_eq!(result.unwrap(), CONTENT.as_bytes());
    assert_eq!(requests[0][0], "GET /timm/net.tag/resolve/0123/model.safetensors HTTP/1.1");
    assert!(requests[0].contains(&"authorization: Bearer example".into()));
    for path in [SNAPSHOT.into(), format!("hub/models--timm--net.tag/blobs/{SHA256}")] {
        assert_eq!(fs::read_to_string(home.path().join(path)).unwrap(), CONTENT);
    }
    let (result, requests) = fetch_weights(home.path(), &[], build_valid_responses());
    assert_eq!((result.unwrap(), requests.len()), (CONTENT.into(), 0));
}

#[test]
fn fetch_prefers_hub_cache_to_home() {
    let (home, cache) = (tempdir().unwrap(), tempdir().unwrap());
    fetch_weights(home.path(), &[("HF_HUB_CACHE", cache.path().to_str().unwrap())], build_valid_responses()).0.unwrap();
    assert_eq!((count_files(home.path()), count_files(cache.path())), (0, 2));
}

#[test]
fn fetch_omits_token_after_redirect() {
    let (storage_url, storage_requests) = start_server(build_valid_responses());
    let redirect = build_response(&format!("302 Found\r\nLocation: {storage_url}/blob"), 0, "");
    fetch_weights(tempdir().unwrap().path(), &[("HF_TOKEN", "example")], vec![redirect]).0.unwrap();
    assert!(!storage_requests.recv().unwrap().concat().contains("example"));
}

#[test]
fn failed_download_leaves_no_file() {
    let cases = [
        (build_response("200 OK", 3, "ab"), "cannot be downloaded"),
        (build_response("200 OK", 3, "abd"), "does not match its published checksum"),
        (build_response("200 OK", 2, "ab"), "does not match its published checksum"),
        (build_response("404 Not Found", 0, ""), "404"),
    ];
    for (response, expected_message) in cases {
        let home = tempdir().unwrap();
        let message = fetch_weights(home.path(), &[], vec![response]).0.unwrap_err().to_string();
        assert!(message.contains(expected_message) && message.contains("--backbone"), "{message}");
        assert_eq!(count_files(home.path()), 0, "{message}");
    }
}

#[test]
fn offline_fetch_sends_no_request() {
    let (result, requests) =
        fetch_weights(tempdir().unwrap().path(), &[("HF_HUB_OFFLINE", "1")], build_valid_responses());
    assert!(result.unwrap_err().to_string().contains("HF_HUB_OFFLINE") && requests.is_empty());
}

#[test]
fn corrupt_cached_file_is_replaced_or_removed() {
    let home = tempdir().unwrap();
    for corrupt_content in ["ab", "abd"] {
        assert_eq!(fetch_weights(home.path(), &[], build_valid_responses()).0.unwrap(), CONTENT.as_bytes());
        assert_eq!(fs::read_to_string(home.path().join(SNAPSHOT)).unwrap(), CONTENT);
        fs::write(home.path().join(SNAPSHOT), corrupt_content).unwrap();
    }
    let result = fetch_weights(home.path(), &[("HF_HUB_OFFLINE", "1")], build_valid_responses()).0;
    assert!(result.unwrap_err().to_string().contains("was corrupt"));
    assert_eq!(count_files(home.path()), 0);
}
