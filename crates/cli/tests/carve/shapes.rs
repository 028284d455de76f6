//! Tests of hulls, meshes, and silhouette estimation from photos and gradients.

use std::collections::HashSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use dimsight::carve::{Carving, Comparison, Hints, Mesh, MeshFormat, Scene, Settings};
use dimsight::error::Error;
use dimsight::frame::Frame;
use dimsight::gradient::{Coding, Encoded};
use dimsight::progress::{Listener, ProgressEvent, SILENT};

use crate::synthetic_scene::*;

fn carve_scene(fixture: &SceneFixture, settings: &Settings) -> Carving {
    Carving::new(&Scene::open(fixture.path("scene"), &Hints::default()).unwrap(), settings, SILENT).unwrap()
}

/// Returns the silhouette with about an eighth of its pixels cleared at random.
fn create_speckled_mask(camera: &TestCamera) -> Frame {
    let mut mask = camera.render_mask();
    let seed = camera.position[0].to_bits();
    let is_cleared = |pixel: usize| {
        (pixel as u64 ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
            >> 61
            == 0
    };
    (0..mask.values.len()).filter(|&pixel| is_cleared(pixel)).for_each(|pixel| mask.values[pixel] = 0.0);
    mask
}

#[test]
fn coarse_to_fine_carving_matches_per_cell_reference() {
    let mut cameras = TestCamera::create_ring(7);
    cameras[1].focal_length = 520.0;
    cameras.push(TestCamera::new([-1.0, -0.6, 0.3], [0.0, 0.5, 0.0]));
    let fixture = SceneFixture::new("matrices", &cameras);
    for (render_mask, resolution) in [
        (TestCamera::render_mask as fn(&TestCamera) -> Frame, 101),
        (create_speckled_mask, 67),
        (TestCamera::render_mask, 5),
    ] {
        fixture.write_views("masks", &cameras, render_mask);
        let masks: Vec<_> = cameras.iter().map(render_mask).collect();
        let bounds = Some("-1.21,-1.1,-0.5,1.1,1.3,1.2".parse().unwrap());
        let voxels =
            carve_scene(&fixture, &Settings { grid: resolution, bounds, repair_masks: false, ..Settings::default() })
                .voxels;
        let coordinates = voxels.bounds().to_array();
        for cell in (0..resolution.pow(3))
            .map(|index| [index / resolution / resolution, index / resolution % resolution, index % resolution])
        {
            let point = [0, 1, 2].map(|axis| {
                coordinates[axis]
                    + (coordinates[axis + 3] - coordinates[axis]) * (cell[axis] as f64 + 0.5) / resolution as f64
            });
            assert_eq!(voxels.contains(cell), is_inside_hull(point, &cameras, &masks), "{cell:?} of {resolution}");
        }
    }
}

/// Asserts that each edge occurs once in each direction, and returns the signed volume.
fn compute_enclosed_volume(mesh: &Mesh) -> f64 {
    let edges: HashSet<_> = mesh.triangles.iter().flat_map(|&[a, b, c]| [(a, b), (b, c), (c, a)]).collect();
    assert_eq!(edges.len(), 3 * mesh.triangles.len());
    assert!(edges.iter().all(|&(from, to)| edges.contains(&(to, from))));
    assert_eq!(
        mesh.vertices.iter().map(|point| point.map(f32::to_bits)).collect::<HashSet<_>>().len(),
        mesh.vertices.len()
    );
    let corners =
        mesh.triangles.iter().map(|triangle| triangle.map(|index| mesh.vertices[index as usize].map(f64::from)));
    corners.map(|[a, b, c]| dot(a, cross(b, c)) / 6.0).sum()
}

#[test]
fn mesh_is_closed_with_correct_normals_and_colors() {
    let cameras = TestCamera::create_ring(20);
    let fixture = SceneFixture::new("matrices", &cameras);
    let carving = carve_scene(&fixture, &Settings { grid: 64, ..Settings::default() });
    let (mesh, coordinates) = (carving.mesh(), carving.voxels.bounds().to_array());
    assert!((compute_enclosed_volume(mesh) / carving.summary.volume - 1.0).abs() < 0.01);
    for (actual, expected) in coordinates.into_iter().zip([-0.6f64, -0.6, -0.7, 0.9, 0.95, 0.8]) {
        assert!((-0.01..0.1).contains(&(actual.abs() - expected.abs())), "{coordinates:?}");
    }
    for (center, radius, color) in &SPHERES[..2] {
        let offset = |index: usize| subtract(mesh.vertices[index].map(f64::from), *center);
        let is_on_top = |&index: &usize| {
            offset(index)[2] > 0.3 * radius
                && offset(index)[1] < -0.6 * radius
                && dot(offset(index), offset(index)).sqrt() < radius + 0.02
        };
        let top_vertices: Vec<usize> = (0..mesh.vertices.len()).filter(is_on_top).collect();
        let is_correct = |&&index: &&usize| {
            dot(mesh.normals[index].map(f64::from), offset(index)) > 0.95 * radius
                && (mesh.colors[index][0] > mesh.colors[index][2]) == (color[0] > color[2])
        };
        assert!(
            top_vertices.len() > 50 && top_vertices.iter().filter(is_correct).count() > top_vertices.len() * 8 / 10
        );
    }
    // Noise produces every cube configuration, and these bounds clip the solid at every face.
    fixture.write_views("masks", &cameras, create_speckled_mask);
    ["images", "masks"].iter().for_each(|directory| {
        (5..20).for_each(|index| fs::remove_file(fixture.path(&format!("scene/{directory}/{index}.png"))).unwrap())
    });
    let bounds = Some("-0.5,-0.5,-0.5,0.5,0.5,0.4".parse().unwrap());
    assert!(
        compute_enclosed_volume(carve_scene(&fixture, &Settings { grid: 64, bounds, ..Settings::default() }).mesh())
            > 0.1
    );
}

#[test]
fn output_files_match_carving() {
    let cameras = TestCamera::create_ring(6);
    let fixture = SceneFixture::new("matrices", &cameras);
    let carving = carve_scene(&fixture, &Settings { grid: 24, ..Settings::default() });
    let (vertex_count, triangle_count) = (carving.mesh().vertices.len(), carving.mesh().triangles.len());
    let save_mesh = |name: &str, format| {
        fixture.run_json(&format!("carve scene --grid 24 -o {name}"));
        let bytes = fs::read(fixture.path(name)).unwrap();
        assert!(bytes == carving.mesh().to_bytes(format));
        bytes
    };
    let read_u32 =
        |bytes: &[u8], offset: usize| u32::from_le_bytes(bytes[offset..offset + 4].try_into().unwrap()) as usize;
    let stl = save_mesh("a.STL", MeshFormat::Stl);
    assert_eq!((read_u32(&stl, 80), stl.len()), (triangle_count, 84 + 50 * triangle_count));
    let ply = save_mesh("a.ply", MeshFormat::Ply);
    assert!(ply[..ply.len() - 27 * vertex_count - 13 * triangle_count].ends_with(b"end_header\n"));
    let glb = save_mesh("a.glb", MeshFormat::Glb);
    let document: serde_json::Value = serde_json::from_slice(&glb[20..20 + read_u32(&glb, 12)]).unwrap();
    assert_eq!((read_u32(&glb, 8), &document["accessors"][3]["count"]), (glb.len(), &(3 * triangle_count).into()));

    fixture.run_json("carve scene --grid 24 --picture a.png --save-masks used");
    assert_eq!(Frame::read(fixture.path("used/3.png")).unwrap(), cameras[3].render_mask());
    let preview = Frame::read(fixture.path("a.png")).unwrap();
    let planes: Vec<&[f32]> = preview.planes().collect();
    assert!(planes[0].iter().zip(planes[2]).filter(|(red, blue)| **red > **blue + 50.0).count() > 50_000);
}

#[test]
fn estimated_hull_matches_reference_for_photos_and_gradients() {
    let cameras = TestCamera::create_ring(12);
    let fixture = SceneFixture::new("nerf", &cameras);
    let expected = fixture.carve_hull("");
    let cases = fixture.run_json(&format!("carve scene {GRID_FLAGS} --compare --picture cases.png"))["cases"].clone();
    let get_iou = |case: usize| cases[case]["iou"].as_f64().unwrap();
    assert!(
        get_iou(0) == 1.0
            && get_iou(1) > 0.95
            && get_iou(2) == get_iou(1)
            && get_iou(3) > 0.85
            && get_iou(5) < get_iou(3),
        "{cases}"
    );
    let restored = fixture.carve_hull("--gradient 3");
    assert_eq!(compute_iou(&restored, &expected), get_iou(3));

    fs::remove_dir_all(fixture.path("scene/masks")).unwrap();
    assert_eq!(compute_iou(&fixture.carve_hull(""), &expected), get_iou(1));
    fs::remove_dir_all(fixture.path("scene/images")).unwrap();
    for (index, camera) in cameras.iter().enumerate() {
        fixture.write(
            &format!("scene/images/{index}.dsg"),
            Encoded::new(&camera.render_photo(), Coding::default()).unwrap().into_bytes(),
        );
    }
    assert!(fixture.carve_hull("") == restored);
}

/// Cancels the job at the first progress event of `task`.
struct CancellingListener {
    task: &'static str,
    is_cancelled: AtomicBool,
}

impl Listener for CancellingListener {
    fn on_progress(&self, event: ProgressEvent) {
        self.is_cancelled.store(event.task == self.task, Ordering::Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}

#[test]
fn comparison_propagates_cancellation_from_each_task() {
    let fixture = SceneFixture::new("matrices", &TestCamera::create_ring(4));
    let scene = Scene::open(fixture.path("scene"), &Hints::default()).unwrap();
    for task in ["reading", "estimating silhouettes", "restoring"] {
        let listener = CancellingListener { task, is_cancelled: AtomicBool::new(false) };
        let result = Comparison::new(&scene, &Settings { grid: 8, ..Settings::default() }, &listener);
        assert!(matches!(result, Err(Error::Cancelled)), "{task}");
    }
}
