//! 3D reconstruction from calibrated photos, as the visual hull of their silhouettes.
//!
//! ```no_run
//! use dimsight::carve::{Carving, Hints, MeshFormat, Scene, Settings};
//! use dimsight::progress::SILENT;
//!
//! let scene = Scene::open("statue", &Hints::default())?;
//! let carving = Carving::new(&scene, &Settings::default(), SILENT)?;
//! std::fs::write("statue.ply", carving.mesh().to_bytes(MeshFormat::Ply))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bitmap;
mod camera;
mod carving;
mod compare;
mod consistency;
mod diagnostics;
mod estimate;
mod formats;
mod hull;
mod locate;
mod mask_files;
mod mask_repair;
mod mask_source;
mod mesh;
mod npy;
mod outputs;
mod preview;
mod scene;
mod silhouette_pyramid;
mod surface_points;
mod up_axis;
mod view;
mod view_loader;
mod voxels;

pub use carving::{Carving, CarvingSummary, Settings};
pub use compare::{Comparison, ComparisonCase};
pub use formats::Cameras;
pub use mask_source::MaskSource;
pub use mesh::{Mesh, MeshFormat};
pub use outputs::{OutputFiles, OutputPaths};
pub use scene::{Hints, Scene};
pub use voxels::{Bounds, Voxels};
