//! Detection and reading of a scene's camera files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::carve::formats::{CameraEntry, Cameras};
use crate::error::{Error, Result};
use crate::text::natural_sort_key;

/// The directories that are searched for camera files, relative to the scene's root.
const CAMERA_DIRECTORIES: [&str; 14] = [
    "",
    "sparse",
    "sparse/0",
    "colmap",
    "colmap/sparse/0",
    "colmap_text",
    "calib",
    "calibration",
    "cameras",
    "camera",
    "cams",
    "txt",
    "P",
    "matrices",
];
const MATRIX_EXTENSIONS: [&str; 7] = [".txt", ".p", ".projmatrix", ".projmat", ".cam", ".csv", ".tsv"];
const MAX_FILE_BYTES: u64 = 1 << 30;
pub(super) const NERF: &str = "NeRF";
pub(super) const COLMAP: &str = "COLMAP";

pub(super) struct SceneLayout {
    pub root: PathBuf,
    pub format: &'static str,
    pub files: Vec<PathBuf>,
    pub entries: Vec<CameraEntry>,
}

/// The variants are in order of preference, for a scene that has several formats.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CameraFormat {
    Nerf,
    NerfSplit,
    ColmapBinary,
    ColmapText,
    Middlebury,
    Matlab,
    Matrices,
}

impl CameraFormat {
    fn from_path(file: &Path) -> Option<Self> {
        let name = get_file_name(file);
        let is_colmap = |extension| {
            let pair = ["cameras", "images"].map(|stem| format!("{stem}.{extension}"));
            name == pair[1] || (name == pair[0] && (extension == "bin" || file.with_file_name(&pair[1]).is_file()))
        };
        match name.as_str() {
            _ if name.starts_with('.') || name.starts_with("readme") => None,
            "transforms.json" => Some(Self::Nerf),
            _ if name.starts_with("transforms") && name.ends_with(".json") => Some(Self::NerfSplit),
            _ if is_colmap("bin") => Some(Self::ColmapBinary),
            "images.txt" | "cameras.txt" if is_colmap("txt") && file.with_file_name("cameras.txt").is_file() => {
                Some(Self::ColmapText)
            }
            _ if name.ends_with("_par.txt") => Some(Self::Middlebury),
            _ if name.ends_with(".mat") => Some(Self::Matlab),
            _ => MATRIX_EXTENSIONS.iter().any(|extension| name.ends_with(extension)).then_some(Self::Matrices),
        }
    }
}

fn get_file_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn read_file(file: &Path) -> Result<Vec<u8>> {
    let metadata = file.metadata().map_err(|cause| Error::io(file, cause))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(Error::invalid_file(file, "a camera file must be a regular file of at most 1 GiB; select another"));
    }
    fs::read(file).map_err(|cause| Error::io(file, cause))
}

impl SceneLayout {
    pub fn find(path: &Path) -> Result<Self> {
        if !path.metadata().map_err(|cause| Error::io(path, cause))?.is_dir() {
            let default_format =
                if get_file_name(path).ends_with(".json") { CameraFormat::Nerf } else { CameraFormat::Matrices };
            let directory = path.parent().filter(|directory| *directory != Path::new("")).unwrap_or(Path::new("."));
            return Self::read(
                find_scene_root(directory),
                CameraFormat::from_path(path).unwrap_or(default_format),
                vec![path.into()],
            );
        }
        let mut candidates: Vec<(CameraFormat, Vec<PathBuf>)> = Vec::new();
        // The root is searched last, because a text file beside the photos is unlikely to contain cameras.
        for directory in
            CAMERA_DIRECTORIES[1..].iter().chain(&CAMERA_DIRECTORIES[..1]).map(|directory| path.join(directory))
        {
            let Ok(listing) = fs::read_dir(directory) else { continue };
            let mut files: Vec<PathBuf> =
                listing.flatten().map(|entry| entry.path()).filter(|file| file.is_file()).collect();
            files.sort_by_cached_key(|file| natural_sort_key(&get_file_name(file)));
            if let Some(camera_format) = files.iter().filter_map(|file| CameraFormat::from_path(file)).min() {
                files.retain(|file| CameraFormat::from_path(file) == Some(camera_format));
                candidates.push((camera_format, files));
            }
        }
        let expected = "transforms.json, a COLMAP model in sparse/, a _par.txt, a .mat, or 3x4 matrices in calib/";
        let create_error = || Error::invalid_file(path, format!("found no cameras; expected {expected}"));
        let (camera_format, files) =
            candidates.into_iter().min_by_key(|(camera_format, _)| *camera_format).ok_or_else(create_error)?;
        let is_in_root = files[0].parent() == Some(path);
        Self::read(if is_in_root { find_scene_root(path) } else { path.into() }, camera_format, files)
    }

    fn read(root: PathBuf, camera_format: CameraFormat, mut files: Vec<PathBuf>) -> Result<Self> {
        let (format, entries) = match camera_format {
            CameraFormat::Nerf | CameraFormat::NerfSplit => (NERF, parse_files(&files, Cameras::from_nerf)?),
            CameraFormat::ColmapBinary => (COLMAP, read_colmap(&mut files, "bin", Cameras::from_colmap_binary)?),
            CameraFormat::ColmapText => (COLMAP, read_colmap(&mut files, "txt", Cameras::from_colmap_text)?),
            CameraFormat::Middlebury => ("Middlebury", parse_files(&files, Cameras::from_middlebury)?),
            CameraFormat::Matlab => ("MATLAB", read_matrices(&mut files, Cameras::from_matlab)?),
            CameraFormat::Matrices => ("3x4 matrices", read_matrices(&mut files, Cameras::from_matrices)?),
        };
        let entries = Cameras::from_entries(entries).map_err(|message| Error::invalid_file(&root, message))?.0;
        Ok(Self { root, format, files, entries })
    }
}

/// Returns the root of the scene whose camera files are in `directory`. A directory that contains images or
/// subdirectories is itself the root.
fn find_scene_root(directory: &Path) -> PathBuf {
    let listing = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let has_only_camera_files = { listing }.all(|path| !path.is_dir() && !crate::image_io::find::is_image_path(&path));
    let absolute_path = std::path::absolute(directory).unwrap_or_default();
    let depths = CAMERA_DIRECTORIES
        .iter()
        .filter(|name| has_only_camera_files && absolute_path.ends_with(name))
        .map(|name| Path::new(name).iter().count());
    let depth = depths.max().unwrap_or(0);
    let ancestor = directory.ancestors().nth(depth).filter(|ancestor| *ancestor != Path::new(""));
    ancestor.or(absolute_path.ancestors().nth(depth)).unwrap_or(directory).into()
}

type Parser = fn(&[u8]) -> std::result::Result<Cameras, String>;

fn parse_file(file: &Path, parse: Parser) -> Result<Vec<CameraEntry>> {
    Ok(parse(&read_file(file)?).map_err(|message| Error::invalid_file(file, message))?.0)
}

fn parse_files(files: &[PathBuf], parse: Parser) -> Result<Vec<CameraEntry>> {
    Ok(files.iter().map(|file| parse_file(file, parse)).collect::<Result<Vec<_>>>()?.concat())
}

fn read_colmap(
    files: &mut Vec<PathBuf>,
    extension: &str,
    parse: fn(&[u8], &[u8]) -> std::result::Result<Cameras, String>,
) -> Result<Vec<CameraEntry>> {
    *files = ["cameras", "images"].map(|stem| files[0].with_file_name(stem).with_extension(extension)).into();
    let directory = files[0].parent().unwrap_or(&files[0]);
    let mut entries = parse(&read_file(&files[0])?, &read_file(&files[1])?)
        .map_err(|message| Error::invalid_file(directory, message))?
        .0;
    entries.sort_by(|a, b| a.photo.cmp(&b.photo));
    Ok(entries)
}

/// Reads one file for all views, or one file per view, whose stem then names the photo.
fn read_matrices(files: &mut Vec<PathBuf>, parse: Parser) -> Result<Vec<CameraEntry>> {
    let (mut parsed_files, mut first_error) = (Vec::new(), None);
    for file in files.drain(..) {
        match parse_file(&file, parse) {
            Ok(entries) => parsed_files.push((file, entries)),
            Err(error) if get_file_name(&file).contains(|character: char| character.is_ascii_digit()) => {
                return Err(error);
            }
            // A file without a digit in its name may be unrelated text, so its error matters only if no file parses.
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if let (Some(error), true) = (first_error, parsed_files.is_empty()) {
        return Err(error);
    }
    if let Some((file, _)) = parsed_files.iter().find(|(_, entries)| entries.len() > 1 && parsed_files.len() > 1) {
        return Err(Error::invalid_file(
            file,
            "other files in this directory also contain cameras; pass the intended file as the scene",
        ));
    }
    for (file, entries) in &mut parsed_files {
        if let [entry] = &mut entries[..] {
            entry.photo.get_or_insert_with(|| file.file_stem().unwrap_or_default().to_string_lossy().into());
        }
    }
    files.extend(parsed_files.iter().map(|(file, _)| file.clone()));
    Ok(parsed_files.into_iter().flat_map(|(_, entries)| entries).collect())
}
