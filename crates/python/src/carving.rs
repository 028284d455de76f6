//! Visual hulls from a scene's files, or from cameras and images in memory.

use std::path::PathBuf;

use dimsight::carve::{self, Cameras, Hints, OutputFiles, OutputPaths, Scene};
use dimsight::data::Array;
use dimsight::error::Error;
use dimsight_cli::keywords::{Keywords, parse_keywords};
use dimsight_cli::options::CarveOptions;
use pyo3::prelude::*;

use crate::call_context::CallContext;
use crate::conversion::{InputImage, OutputArray, to_image_list, to_output_array};
use crate::model::Model;

#[derive(FromPyObject)]
enum SceneInput {
    /// The scene path and the photo directory.
    Files(PathBuf, Option<PathBuf>),
    /// The projection matrices, photos and masks.
    Views(Vec<[f64; 12]>, Vec<InputImage>, Vec<InputImage>),
}

#[pyclass(frozen, module = "dimsight._native")]
pub struct Carving {
    scene: Scene,
    carving: carve::Carving,
}

#[pymethods]
impl Carving {
    #[new]
    fn new(scene: SceneInput, restorer: Option<&Model>, keywords: Keywords, context: CallContext) -> PyResult<Self> {
        context.run(|listener| {
            let options: CarveOptions = parse_keywords(keywords)?;
            let settings = options.to_settings(restorer.map(Model::as_restorer).transpose()?)?;
            let hints = options.to_hints()?;
            let scene = match scene {
                SceneInput::Files(path, photos) => Scene::open(path, &Hints { photos, ..hints })?,
                SceneInput::Views(matrices, photos, masks) => {
                    let cameras = Cameras::from_numbers(&matrices).map_err(Error::invalid_data)?;
                    Scene::from_images(cameras, &to_image_list(photos), &to_image_list(masks), &hints)?
                }
            };
            let carving = carve::Carving::new(&scene, &settings, listener)?;
            listener.on_skipped(&[scene.skipped(), &carving.summary.skipped].concat());
            carving.summary.notes.iter().for_each(|note| listener.on_note("note", note));
            Ok(Self { scene, carving })
        })
    }

    fn to_json(&self) -> String {
        self.carving.to_json(&self.scene).to_string()
    }

    /// Returns the voxels as the bytes of a `.npy` file.
    fn to_npy(&self, py: Python) -> Vec<u8> {
        py.detach(|| self.carving.voxels.to_npy())
    }

    /// Returns the vertex, triangle and color arrays.
    fn build_mesh<'py>(&self, context: CallContext<'py>) -> PyResult<Vec<OutputArray<'py>>> {
        let arrays = context.run(|_| {
            let mesh = self.carving.mesh();
            Ok([
                Array::new(&[mesh.vertices.len(), 3], mesh.vertices.as_flattened())?,
                Array::new(&[mesh.triangles.len(), 3], mesh.triangles.as_flattened())?,
                Array::new(&[mesh.colors.len(), 3], mesh.colors.as_flattened())?,
            ])
        })?;
        arrays.into_iter().map(|array| to_output_array(context.py(), array)).collect()
    }

    /// Returns the bytes of a PNG file.
    fn render_preview(&self, context: CallContext) -> PyResult<Vec<u8>> {
        context.run(|_| self.carving.render_preview().encode_for_path("preview.png".as_ref()))
    }

    fn save(&self, paths: [Option<PathBuf>; 4], force: bool, context: CallContext) -> PyResult<()> {
        let [mesh, voxels, preview, masks] = paths;
        let output_paths = OutputPaths { mesh, voxels, preview, masks, force, inputs: Vec::new() };
        context.run(|_| OutputFiles::new(&output_paths, &self.scene)?.write(&self.carving, None))
    }
}
