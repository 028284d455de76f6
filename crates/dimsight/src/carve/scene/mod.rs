//! Scene discovery: the camera, photo and mask of each view.

mod images;
mod layout;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::formats::{CameraEntry, Cameras, ImageUnits};
use crate::data::Image;
use crate::error::{Error, Result, SkippedFile};
use crate::frame::{Frame, Size};
use crate::image_io::find_images;
use images::{ImageIndex, NormalizedName};
use layout::{COLMAP, NERF, SceneLayout};

/// Options that supplement a scene's files.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// The directory of photos, if it is not a default one.
    pub photos: Option<PathBuf>,
    /// The image size at calibration, for cameras that do not state it.
    pub calibrated_size: Option<Size>,
}

impl Hints {
    fn apply(&self, entry: CameraEntry) -> CameraEntry {
        match (entry.units, self.calibrated_size) {
            (ImageUnits::Pixels, Some(size)) => CameraEntry { units: ImageUnits::PixelsOf(size), ..entry },
            _ => entry,
        }
    }
}

/// Cameras paired with their images. Image files have not been read yet.
#[derive(Clone, Debug)]
pub struct Scene {
    /// The scene's directory, or `None` for a scene from `Scene::from_images`.
    root: Option<PathBuf>,
    pub(super) format: &'static str,
    pub(super) sources: Vec<ViewSource>,
    pub(super) camera_files: Vec<PathBuf>,
    /// The images that were passed as arrays, keyed by their names in `sources`.
    pub(super) in_memory: HashMap<PathBuf, Frame>,
    skipped: Vec<SkippedFile>,
}

/// A view has a photo, a mask or both.
#[derive(Clone, Debug)]
pub(super) struct ViewSource {
    pub entry: CameraEntry,
    pub photo: Option<PathBuf>,
    pub mask: Option<PathBuf>,
}

impl ViewSource {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.photo.iter().chain(&self.mask)
    }
}

impl Scene {
    /// `path` is the scene's directory or its camera file.
    pub fn open(path: impl AsRef<Path>, hints: &Hints) -> Result<Self> {
        let SceneLayout { root, format, files: camera_files, mut entries } = SceneLayout::find(path.as_ref())?;
        let (image_files, mut skipped) = find_images(&root)?;
        let (mut photos, masks) = ImageIndex::partition_photos_and_masks(&root, image_files);
        if let Some(directory) = &hints.photos {
            let (image_files, skipped_directories) = find_images(directory)?;
            photos = ImageIndex::partition_photos_and_masks(directory, image_files).0;
            skipped.extend(skipped_directories);
        }
        if entries.iter().any(|entry| entry.photo.is_none()) {
            let primary_images = if photos.is_empty() { &masks } else { &photos };
            let names = primary_images
                .list_ordered_names(entries.len())
                .map_err(|message| Error::invalid_file(&camera_files[0], message))?;
            entries.iter_mut().zip(names).for_each(|(entry, name)| entry.photo = Some(name));
        }
        let camera_names: Vec<String> = entries.iter().map(|entry| entry.photo.clone().unwrap_or_default()).collect();
        let names: Vec<NormalizedName> = camera_names.iter().map(|name| NormalizedName::new(name)).collect();
        let mut sources = Vec::new();
        let files = photos.match_names(&names).into_iter().zip(masks.match_names(&names));
        for ((entry, name), (photo, mask)) in entries.into_iter().zip(&camera_names).zip(files) {
            let entry = hints.apply(entry);
            let named_mask = entry.mask.as_ref().map(|name| root.join(name.replace('\\', "/")));
            let mask = named_mask.clone().filter(|path| path.is_file()).or(mask);
            if let Some(path) = named_mask.filter(|_| mask.is_none()) {
                skipped.push(SkippedFile::new(&path, "\"mask_path\" names this file, but it is missing"));
            }
            if photo.is_none() && (mask.is_none() || !photos.is_empty()) {
                skipped.push(SkippedFile::new(name.as_ref(), "this view has a camera, but its photo is missing"));
            }
            if photo.is_some() || mask.is_some() {
                sources.push(ViewSource { entry, photo, mask });
            }
        }
        if sources.len() < 2 {
            let (view_count, camera_count) = (sources.len(), camera_names.len());
            let example = skipped.last().map_or(String::new(), |missing| format!(", and none for {}", missing.file));
            let message = format!(
                "found images for {view_count} of {camera_count} cameras{example}; carving requires at least 2, in \
                 images/ or --photos"
            );
            return Err(Error::invalid_file(path, message));
        }
        let used: HashSet<&PathBuf> = sources.iter().flat_map(ViewSource::files).collect();
        let primary_images = if photos.is_empty() { &masks } else { &photos };
        skipped.extend(
            primary_images
                .find_unmatched_siblings(&used)
                .map(|file| SkippedFile::new(file, "no camera is registered for this image")),
        );
        check_distinct(&sources)?;
        Ok(Self { root: Some(root), format, sources, camera_files, in_memory: HashMap::new(), skipped })
    }

    /// Creates a scene from one photo, one mask or both per camera, in camera order. One of the lists may be empty.
    pub fn from_images(cameras: Cameras, photos: &[Image], masks: &[Image], hints: &Hints) -> Result<Self> {
        let (camera_count, mut in_memory) = (cameras.count(), HashMap::new());
        let has_valid_length = |images: &[Image]| images.is_empty() || images.len() == camera_count;
        if camera_count < 2 || !has_valid_length(photos) || !has_valid_length(masks) || photos.len() + masks.len() == 0
        {
            let (photo_count, mask_count) = (photos.len(), masks.len());
            return Err(Error::invalid_argument(format!(
                "there are {camera_count} cameras, {photo_count} photos and {mask_count} masks; expected at least 2 \
                 cameras, and a photo, a mask or both for each"
            )));
        }
        let mut register_image = |kind: &str, view_index: usize, images: &[Image]| match images.get(view_index) {
            None => Ok(None),
            Some(Image::File(path)) => Ok(Some(path.clone())),
            Some(image) => {
                let name = PathBuf::from(format!("{kind} {view_index}"));
                in_memory.insert(
                    name.clone(),
                    image.to_frame(None, true).map_err(|error| error.with_context(name.display()))?,
                );
                Ok::<_, Error>(Some(name))
            }
        };
        let sources = cameras.0.into_iter().enumerate().map(|(view_index, entry)| {
            Ok(ViewSource {
                entry: hints.apply(entry),
                photo: register_image("photo", view_index, photos)?,
                mask: register_image("mask", view_index, masks)?,
            })
        });
        let sources = sources.collect::<Result<_>>()?;
        Ok(Self {
            root: None,
            format: "3x4 matrices",
            sources,
            camera_files: Vec::new(),
            in_memory,
            skipped: Vec::new(),
        })
    }

    /// Returns the views that lack a photo, and the photos that lack a camera.
    pub fn skipped(&self) -> &[SkippedFile] {
        &self.skipped
    }

    /// Returns an error about the scene's content, which names its directory if it has one.
    pub(super) fn create_error(&self, message: impl Display) -> Error {
        match &self.root {
            Some(root) => Error::invalid_file(root, message),
            None => Error::invalid_data(message),
        }
    }

    /// Returns an error about the photo or mask at `path`, which may be the name of an image in memory.
    pub(super) fn create_view_error(&self, path: &Path, message: impl Display) -> Error {
        if self.in_memory.contains_key(path) {
            Error::invalid_data(message).with_context(path.display())
        } else {
            Error::invalid_file(path, message)
        }
    }

    /// Whether the programs that define the camera format use masks to exclude pixels.
    pub(super) fn supports_ignore_masks(&self) -> bool {
        [NERF, COLMAP].contains(&self.format)
    }

    /// Whether the camera format's convention is a world with +Z up.
    pub(super) fn is_z_up(&self) -> bool {
        self.format == NERF
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.camera_files.iter().chain(self.sources.iter().flat_map(ViewSource::files))
    }
}

fn check_distinct(sources: &[ViewSource]) -> Result<()> {
    let mut cameras = HashMap::new();
    for (source, file) in sources.iter().filter_map(|source| Some((source, source.files().next()?))) {
        let matrix = source.entry.camera.matrix;
        if cameras.insert(file, matrix).is_some_and(|other| other != matrix) {
            return Err(Error::invalid_file(file, "two different cameras refer to this image; remove one of them"));
        }
    }
    Ok(())
}
