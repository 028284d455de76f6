use std::fs;

use dimsight::fs::{AtomicFile, FileKind, NO_INPUTS};
use tempfile::tempdir;

use crate::assert_error_contains;

const LOG_FILE: FileKind = FileKind::new("a log", |path| fs::read(path).unwrap().starts_with(b"log"));

#[test]
fn atomic_file_creates_nothing_before_write() {
    let directory = tempdir().unwrap();
    let output = AtomicFile::create(directory.path().join("model")).unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    output.write(b"first").unwrap();
    output.write(b"second").unwrap();
    assert_eq!(fs::read(output.path()).unwrap(), b"second");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);

    let regular_file = directory.path().join("plain");
    fs::write(&regular_file, "").unwrap();
    assert_eq!(output.path().metadata().unwrap().permissions(), regular_file.metadata().unwrap().permissions());
}

#[test]
fn atomic_file_rejects_invalid_paths_on_creation() {
    let directory = tempdir().unwrap();
    assert_error_contains(AtomicFile::create(&directory), "is a directory");
    assert_error_contains(AtomicFile::create(directory.path().join("missing/model")), "directory does not exist");
    let (input, link) = (directory.path().join("input"), directory.path().join("link"));
    fs::write(&input, "").unwrap();
    fs::hard_link(&input, &link).unwrap();
    assert_error_contains(AtomicFile::new(link, LOG_FILE, true, [input]), "replace an input");
}

#[test]
fn atomic_file_needs_force_to_replace_another_file_kind() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("output");
    for (content, force, is_replaced) in
        [("", false, true), ("log 1", false, true), ("notes", false, false), ("notes", true, true)]
    {
        fs::write(&path, content).unwrap();
        let result = AtomicFile::new(&path, LOG_FILE, force, NO_INPUTS).and_then(|output| output.write(b"log 2"));
        assert_eq!(result.is_ok(), is_replaced);
        assert_eq!(fs::read_to_string(&path).unwrap(), if is_replaced { "log 2" } else { content });
    }
}

#[test]
fn atomic_file_uses_numbered_name_if_target_appears_after_check() {
    let directory = tempdir().unwrap();
    let output = AtomicFile::new(directory.path().join("run.txt"), LOG_FILE, false, NO_INPUTS).unwrap();
    fs::write(output.path(), "notes").unwrap();
    fs::write(directory.path().join("run.1.txt"), "more notes").unwrap();
    assert_error_contains(output.write(b"log"), "run.2.txt");
    let contents =
        ["run.txt", "run.1.txt", "run.2.txt"].map(|name| fs::read_to_string(directory.path().join(name)).unwrap());
    assert_eq!(contents, ["notes", "more notes", "log"]);
}

#[test]
fn write_all_replaces_no_file_if_one_fails() {
    let directory = tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| AtomicFile::create(directory.path().join(name)).unwrap());
    first.write(b"old").unwrap();
    fs::create_dir(second.path()).unwrap();
    assert_error_contains(AtomicFile::write_all([(&first, &b"new"[..]), (&second, b"new")]), "is a directory");
    assert_eq!((fs::read(first.path()).unwrap(), fs::read_dir(&directory).unwrap().count()), (b"old".into(), 2));
}

#[cfg(unix)]
#[test]
fn atomic_file_follows_symlinks_and_preserves_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let directory = tempdir().unwrap();
    let [target, link, outer_link] = ["runs/log", "runs/link", "latest"].map(|name| directory.path().join(name));
    fs::create_dir(directory.path().join("runs")).unwrap();
    symlink("log", &link).unwrap();
    symlink("runs/link", &outer_link).unwrap();
    let output = AtomicFile::new(&outer_link, LOG_FILE, false, NO_INPUTS).unwrap();
    output.write(b"log 1").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    output.write(b"log 2").unwrap();
    assert!(link.is_symlink() && outer_link.is_symlink());
    assert_eq!(fs::read(&target).unwrap(), b"log 2");
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}
