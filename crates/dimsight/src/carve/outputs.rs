//! The output files of a carving, whose paths are validated before carving starts.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::carving::Carving;
use super::mesh::{MeshFormat, is_generated_mesh};
use super::npy::is_generated_npy;
use super::scene::Scene;
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::fs::{AtomicFile, FileKind, check_not_input, get_file_id};
use crate::image_io::find::has_extension;
use crate::image_io::write::IMAGE_FILE;

const MESH_FILE: FileKind = FileKind::new("a mesh", is_generated_mesh);
const VOXEL_FILE: FileKind = FileKind::new("a voxel array", is_generated_npy);

/// The path of each requested output.
#[derive(Clone, Debug, Default)]
pub struct OutputPaths {
    /// A `.ply`, `.glb` or `.stl` file.
    pub mesh: Option<PathBuf>,
    /// A `.npy` file.
    pub voxels: Option<PathBuf>,
    /// A `.png` or `.jpg` file.
    pub preview: Option<PathBuf>,
    /// The directory for the silhouettes.
    pub masks: Option<PathBuf>,
    /// Whether to replace any file that is not an input.
    pub force: bool,
    /// Input files other than the scene's, such as a restorer.
    pub inputs: Vec<PathBuf>,
}

pub struct OutputFiles {
    mesh: Option<(AtomicFile, MeshFormat)>,
    voxels: Option<AtomicFile>,
    preview: Option<AtomicFile>,
    /// Keyed by the path of the view's file.
    masks: HashMap<PathBuf, AtomicFile>,
}

impl OutputFiles {
    pub fn new(paths: &OutputPaths, scene: &Scene) -> Result<Self> {
        let inputs: Vec<&PathBuf> = scene.files().chain(&paths.inputs).collect();
        let create_output = |path: &Option<PathBuf>, kind, extensions: &[&str]| -> Result<Option<AtomicFile>> {
            let Some(path) = path else { return Ok(None) };
            if !extensions.is_empty() && !has_extension(path, extensions) {
                return Err(Error::invalid_file(
                    path,
                    format!("unsupported extension for this output; use .{}", extensions.join(" or .")),
                ));
            }
            AtomicFile::new(path, kind, paths.force, &inputs).map(Some)
        };
        let format = paths.mesh.as_deref().map(MeshFormat::from_path).transpose()?;
        let masks = paths.masks.as_deref().map(|path| create_mask_outputs(path, scene, paths.force, &inputs));
        let outputs = Self {
            mesh: create_output(&paths.mesh, MESH_FILE, &[])?.zip(format),
            voxels: create_output(&paths.voxels, VOXEL_FILE, &["npy"])?,
            preview: create_output(&paths.preview, IMAGE_FILE, &["png", "jpg"])?,
            masks: masks.transpose()?.unwrap_or_default(),
        };
        // The other outputs have different extensions.
        let mut unique_paths = HashSet::new();
        for path in outputs.masks.values().chain(&outputs.preview).map(AtomicFile::path) {
            if !unique_paths.insert(std::path::absolute(path).map_err(|cause| Error::io(path, cause))?) {
                return Err(Error::invalid_file(
                    path,
                    "two outputs have this path; rename an image, or use another path",
                ));
            }
        }
        Ok(outputs)
    }

    /// Writes every requested output. `preview`, if given, replaces the carving's rendered preview.
    pub fn write(&self, carving: &Carving, preview: Option<&Frame>) -> Result<()> {
        if let Some(output) = &self.voxels {
            output.write(&carving.voxels.to_npy())?;
        }
        if let Some((output, format)) = &self.mesh {
            output.write(&carving.mesh().to_bytes(*format))?;
        }
        if let Some(output) = &self.preview {
            output.write(
                &preview.map_or_else(|| carving.render_preview(), Frame::clone).encode_for_path(output.path())?,
            )?;
        }
        if !self.masks.is_empty() {
            for (output, mask) in carving.silhouettes().filter_map(|(view, mask)| Some((self.masks.get(view)?, mask))) {
                let path = output.path();
                path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|cause| Error::io(path, cause))?;
                output.write(&mask.encode_for_path(path)?)?;
            }
        }
        Ok(())
    }
}

/// Returns the mask output in `directory` for each view's file.
fn create_mask_outputs(
    directory: &Path,
    scene: &Scene,
    force: bool,
    inputs: &[&PathBuf],
) -> Result<HashMap<PathBuf, AtomicFile>> {
    let files: Vec<&PathBuf> = scene.sources.iter().filter_map(|source| source.files().next()).collect();
    // The subdirectories below the views' common ancestor are recreated in `directory`.
    let mut ancestors = files.iter().take(1).flat_map(|file| file.ancestors().skip(1));
    let views_root =
        ancestors.find(|ancestor| files.iter().all(|file| file.starts_with(ancestor))).unwrap_or(Path::new(""));
    // This checks that `directory` is writable if it exists, and otherwise that it can be created.
    AtomicFile::create(if directory.exists() { directory.join("mask.png") } else { directory.components().collect() })?;
    // An index keeps the check linear in the view count.
    let inputs_by_id: HashMap<_, _> = inputs.iter().filter_map(|&input| Some((get_file_id(input)?, input))).collect();
    let create_output = |file: &PathBuf| {
        let components = file.strip_prefix(views_root).unwrap_or(file).components();
        let relative_path: PathBuf = components.filter(|component| matches!(component, Component::Normal(_))).collect();
        let mask_path = directory.join(relative_path).with_extension("png");
        check_not_input(&mask_path, get_file_id(&mask_path).and_then(|id| inputs_by_id.get(&id)))?;
        Ok((file.clone(), AtomicFile::without_probe(&mask_path, IMAGE_FILE, force)?))
    };
    files.iter().copied().map(create_output).collect()
}
