//! Datasets in ZIP and tar archives.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use dimsight::frame::Size;
use tempfile::tempdir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::{
    assert_error_contains, collect_class_names, create_noise_frame, fixture_path, summarize_data, summarize_dataset,
    write_file,
};

type Members = Vec<(String, Vec<u8>)>;

fn create_images(names: &str) -> Members {
    let encode = |seed| create_noise_frame(Size::new(6, 6), seed).encode_for_path(Path::new("x.pgm")).unwrap();
    names.split(' ').zip(0..).map(|(name, seed)| (name.into(), encode(seed))).collect()
}

fn encode_zip(members: &Members, method: CompressionMethod) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn encode_tar(members: &Members) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Returns the name and the content of each kind of archive that needs no cache directory.
fn encode_archives(members: &Members) -> [(&'static str, Vec<u8>); 3] {
    let [stored, deflated] =
        [CompressionMethod::Stored, CompressionMethod::Deflated].map(|method| encode_zip(members, method));
    [("stored.zip", stored), ("deflated.ZIP", deflated), ("data.tar", encode_tar(members))]
}

#[test]
fn archive_gives_the_frames_of_its_directory() {
    let (root, members) =
        (tempdir().unwrap(), create_images("set/cat/0.pgm set/cat/1.pgm set/dög/0.pgm __MACOSX/set/._0.pgm README"));
    members.iter().for_each(|(name, bytes)| write_file(root.path(), name, bytes));
    let load_samples = |name| {
        let dataset = &summarize_dataset(root.path().join(name)).unwrap().splits[0].dataset;
        Vec::from_iter(
            collect_class_names(dataset)
                .into_iter()
                .zip(0..)
                .map(|(class, index)| (class.to_string(), dataset.content_hash(index))),
        )
    };
    for (name, bytes) in encode_archives(&members) {
        write_file(root.path(), name, bytes);
        assert_eq!(load_samples(name), load_samples("set"), "{name}");
    }
}

#[test]
fn archive_may_hold_other_layouts() {
    let root = tempdir().unwrap();
    let summarize_members = |members: &Members| {
        write_file(root.path(), "data.zip", encode_zip(members, CompressionMethod::Deflated));
        summarize_data(root.path().join("data.zip"))
    };
    for name in ["keras.npz", "svhn-compressed.mat"] {
        let member_name = if name.ends_with("mat") { "train_32x32.mat" } else { name };
        let expected = summarize_data(fixture_path(name)).replace("all", "train");
        assert_eq!(summarize_members(&vec![(member_name.into(), fs::read(fixture_path(name)).unwrap())]), expected);
    }
    let mut members = create_images("images\\0.pgm images\\1.pgm ../outside/2.pgm");
    members.push(("labels.csv".into(), "file,label\nimages/0.pgm,a\nimages/1.pgm,b".into()));
    assert_eq!(summarize_members(&members), "a b: all 2");
}

#[test]
fn archives_in_a_directory_are_classes_or_splits() {
    for (archives, expected) in [
        ([("cat.zip", "0.pgm 1.pgm"), ("dog.zip", "dog/0.pgm")], "cat dog: all 3"),
        ([("train.zip", "train/cat/0.pgm train/dog/0.pgm"), ("test.zip", "cat/0.pgm")], "cat dog: train 2, test 1"),
    ] {
        let root = tempdir().unwrap();
        for (name, members) in archives {
            write_file(root.path(), name, encode_zip(&create_images(members), CompressionMethod::Deflated));
        }
        assert_eq!(summarize_data(&root), expected);
    }
    let (root, members) = (tempdir().unwrap(), create_images("cat/0.pgm dog/0.pgm"));
    members.iter().for_each(|(name, bytes)| write_file(root.path(), name, bytes));
    write_file(root.path(), "backup.zip", encode_zip(&members, CompressionMethod::Stored));
    assert_eq!(summarize_data(&root), "cat dog: all 2");
}

#[test]
fn truncated_and_corrupt_archives_are_rejected() {
    let (root, members) = (tempdir().unwrap(), create_images("cat/0.pgm cat/1.pgm dog/0.pgm"));
    for (name, bytes) in encode_archives(&members) {
        for length in [0, 100, bytes.len() / 2] {
            write_file(root.path(), name, &bytes[..length]);
            assert_error_contains(summarize_dataset(root.path().join(name)), "truncated or corrupt archive");
        }
    }
    let mut bytes = encode_zip(&members, CompressionMethod::Stored);
    let pixels = &members[0].1[members[0].1.len() - 8..];
    let offset = memchr::memmem::find(&bytes, pixels).unwrap();
    bytes[offset] ^= 1;
    write_file(root.path(), "flipped.zip", bytes);
    let skipped = summarize_dataset(root.path().join("flipped.zip")).unwrap().skipped;
    assert!(matches!(&skipped[..], [file] if file.reason.contains("archive is corrupt")), "{skipped:?}");
}

#[test]
fn archive_that_declares_a_huge_member_is_rejected() {
    let (root, mut bytes) = (tempdir().unwrap(), encode_zip(&create_images("cat/0.pgm"), CompressionMethod::Deflated));
    // The unpacked size is 24 bytes into the member's header in the central directory.
    let offset = memchr::memmem::rfind(&bytes, b"PK\x01\x02").unwrap() + 24;
    bytes[offset..][..4].copy_from_slice(&(1u32 << 31).to_le_bytes());
    write_file(root.path(), "bomb.zip", bytes);
    assert_error_contains(summarize_dataset(root.path().join("bomb.zip")), "over 100 times its size");
}
