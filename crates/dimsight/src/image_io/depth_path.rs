//! Pairing of images and depth maps by path: `x.depth.png` with `x.png`, or `depth/x.png` with `rgb/x.png`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::fs::input;

const COLOR_DIRECTORIES: [&str; 4] = ["rgb", "color", "RGB", "Color"];
const DEPTH_DIRECTORIES: [&str; 2] = ["depth", "Depth"];
const DEPTH_EXTENSIONS: [&str; 8] = ["png", "tif", "tiff", "pgm", "dsg", "PNG", "TIF", "TIFF"];

/// Returns whether `path` has the name of a depth map. The file's content is not read.
pub fn is_depth_map(path: &Path) -> bool {
    let has_depth_suffix =
        path.with_extension("").extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("depth"));
    has_depth_suffix || find_sibling_directories(path, &DEPTH_DIRECTORIES, &COLOR_DIRECTORIES).next().is_some()
}

pub fn find_depth_map(image_path: &Path) -> Option<PathBuf> {
    let suffixed_path = image_path.with_extension("depth.png");
    let candidates = std::iter::once(suffixed_path).chain(find_sibling_directories(
        image_path,
        &COLOR_DIRECTORIES,
        &DEPTH_DIRECTORIES,
    ));
    candidates
        .flat_map(|candidate| DEPTH_EXTENSIONS.map(|extension| candidate.with_extension(extension)))
        .find(|path| input::is_file(path))
}

/// Removes the depth maps of other images in `files`, since each is a channel of its image.
pub fn exclude_depth_maps(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    if files.iter().any(|path| is_depth_map(path)) {
        let paired: HashSet<_> = files.iter().filter_map(|path| find_depth_map(path)).collect();
        files.retain(|path| !paired.contains(path));
    }
    files
}

/// Returns whether `directory` is the `rgb` of an `rgb` and `depth` pair, and so names no class or recording.
pub fn is_color_directory(directory: &Path) -> bool {
    has_any_name(directory, &COLOR_DIRECTORIES)
        && DEPTH_DIRECTORIES.iter().any(|depth| input::is_directory(&directory.with_file_name(depth)))
}

/// Yields `path` with an ancestor named in `ancestor_names` replaced by an existing sibling named in `sibling_names`.
fn find_sibling_directories<'a>(
    path: &'a Path,
    ancestor_names: &'a [&str],
    sibling_names: &'a [&str],
) -> impl Iterator<Item = PathBuf> + 'a {
    path.ancestors().skip(1).filter(|directory| has_any_name(directory, ancestor_names)).flat_map(move |directory| {
        let siblings = sibling_names
            .iter()
            .map(|name| directory.with_file_name(name))
            .filter(|sibling| input::is_directory(sibling));
        siblings.map(move |sibling| sibling.join(path.strip_prefix(directory).unwrap_or(path)))
    })
}

fn has_any_name(directory: &Path, names: &[&str]) -> bool {
    directory.file_name().and_then(OsStr::to_str).is_some_and(|name| names.contains(&name))
}
