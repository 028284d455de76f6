use std::path::PathBuf;
use std::time::Instant;

use dimsight::carve::{Carving, Comparison, ComparisonCase, Hints, OutputFiles, OutputPaths, Scene};
use dimsight::error::Result;
use dimsight::model::Restorer;
use serde_json::json;

use crate::console::Console;
use crate::formatting::format_table;
use crate::options::{CarveOptions, OverwriteOptions};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dimsight carve statue/ -o statue.glb --picture statue.png
  dimsight carve statue/ --compare --picture cases.png")]
pub struct Arguments {
    /// A directory of photos and cameras (3x4 matrices, .mat, Middlebury, COLMAP or NeRF), or its camera file
    scene: PathBuf,
    /// The output mesh: .ply, .glb or .stl
    #[arg(short, long, value_name = "MESH")]
    #[arg(required_unless_present_any = ["compare", "voxels", "preview", "save_masks"])]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: CarveOptions,
    /// A model file from `train --task restore --gradient` [default: a built-in restorer]
    #[arg(long, value_name = "MODEL")]
    restorer: Option<PathBuf>,
    /// Carve from the masks, the photos and their gradients, and report the IoU of each hull with the first
    #[arg(long, conflicts_with = "anchors")]
    compare: bool,
    /// Write the voxels as a boolean array, indexed x, y, z
    #[arg(long, value_name = "FILE.npy")]
    voxels: Option<PathBuf>,
    /// Write a preview image from four viewpoints
    #[arg(long = "picture", value_name = "FILE.png")]
    preview: Option<PathBuf>,
    /// Write the silhouettes that were used to this directory
    #[arg(long, value_name = "DIR")]
    save_masks: Option<PathBuf>,
    /// The directory of photos or .dsg files [default: detected in the scene]
    #[arg(long, value_name = "DIR")]
    photos: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<()> {
        let (start_time, listener) = (Instant::now(), console.listener);
        let restorer = self.restorer.as_ref().map(Restorer::read).transpose()?;
        let settings = self.options.to_settings(restorer.as_ref())?;
        let scene = Scene::open(&self.scene, &Hints { photos: self.photos, ..self.options.to_hints()? })?;
        let output_paths = OutputPaths {
            mesh: self.output,
            voxels: self.voxels,
            preview: self.preview,
            masks: self.save_masks,
            force: self.overwrite.force,
            inputs: self.restorer.into_iter().collect(),
        };
        let output_files = OutputFiles::new(&output_paths, &scene)?;
        listener.on_skipped(scene.skipped());
        let (carving, cases, preview) = if self.compare {
            let Comparison { reference, cases, preview } = Comparison::new(&scene, &settings, listener)?;
            (reference, Some(cases), Some(preview))
        } else {
            (Carving::new(&scene, &settings, listener)?, None, None)
        };
        let summary = &carving.summary;
        listener.on_skipped(&summary.skipped);
        summary.notes.iter().for_each(|note| listener.on_note("note", note));
        output_files.write(&carving, preview.as_ref())?;

        let (mut json, mut text) = (carving.to_json(&scene), summary.to_string());
        json["total_seconds"] = json!(start_time.elapsed().as_secs_f64());
        if let Some(cases) = cases {
            text += &format!("\n\n{}", format_comparison_table(&cases));
            json["cases"] = json!(cases);
        }
        console.print_result(json, text)
    }
}

fn format_comparison_table(cases: &[ComparisonCase]) -> String {
    let rows =
        cases.iter().map(|case| vec![case.name.clone(), case.voxel_count.to_string(), format!("{:.3}", case.iou)]);
    format_table(["Silhouettes from", "Voxels", "IoU"].map(String::from), rows)
}
