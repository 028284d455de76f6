//! Tests of ignore masks and of contradictory silhouettes.

use std::fs;

use dimsight::frame::Frame;
use serde_json::{Value, json};

use crate::inputs::map_frame;
use crate::synthetic_scene::*;

fn create_mask(is_white: impl Fn(usize, usize) -> bool) -> Frame {
    map_frame(TestCamera::create_ring(1)[0].render_mask(), |x, y, _| if is_white(x, y) { 255.0 } else { 0.0 })
}

fn create_disc_mask(radius: usize) -> Frame {
    create_mask(|x, y| x.abs_diff(80).pow(2) + y.abs_diff(60).pow(2) < radius.pow(2))
}

fn edit_transforms(fixture: &SceneFixture, edit: impl FnOnce(&mut Value)) {
    let mut transforms = serde_json::from_slice(&fs::read(fixture.path("scene/transforms.json")).unwrap()).unwrap();
    edit(&mut transforms);
    fixture.write("scene/transforms.json", transforms.to_string());
}

/// Sets each frame's `mask_path` from its index.
fn set_mask_paths(fixture: &SceneFixture, format_path: fn(usize) -> String) {
    edit_transforms(fixture, |transforms| {
        for (index, frame) in transforms["frames"].as_array_mut().unwrap().iter_mut().enumerate() {
            frame["mask_path"] = json!(format_path(index));
        }
    });
}

/// Writes `masks` as the mask files, and images in which the masked pixels have the value `fill`.
fn write_occluded_views(fixture: &SceneFixture, cameras: &[TestCamera], masks: &[Frame], fill: f32) {
    for (index, (camera, mask)) in cameras.iter().zip(masks).enumerate() {
        let image = map_frame(
            camera.render_photo(),
            |x, y, value| if mask.values[y * SIZE.width + x] > 0.0 { value } else { fill },
        );
        image.write(fixture.path(&format!("scene/images/{index}.png"))).unwrap();
        mask.write(fixture.path(&format!("scene/masks/{index}.png"))).unwrap();
    }
}

#[track_caller]
fn assert_iou_above(fixture: &SceneFixture, flags: &str, expected: &[bool], min_iou: f64) {
    let iou = compute_iou(&fixture.carve_hull(flags), expected);
    assert!(iou > min_iou, "IoU is {iou}");
}

#[test]
fn mask_path_accepts_silhouettes_or_common_ignore_mask() {
    let cameras = TestCamera::create_ring(12);
    let fixture = SceneFixture::new("nerf", &cameras);
    let expected = fixture.carve_hull("");
    set_mask_paths(&fixture, |index| format!("masks/{index}.png"));
    assert!(fixture.carve_hull("") == expected);
    fixture.write_views("masks", &cameras, |camera| map_frame(camera.render_mask(), |_, _, value| 255.0 - value));
    assert!(fixture.carve_hull("") == expected);

    set_mask_paths(&fixture, |_| "masks/0.png".into());
    create_disc_mask(58).write(fixture.path("scene/masks/0.png")).unwrap();
    assert_iou_above(&fixture, "", &expected, 0.9);
    assert!(count_occupied(&fixture.carve_hull("--masks given")) > 3 * count_occupied(&expected));
}

#[test]
fn lens_circle_is_detected_as_ignore_mask() {
    let cameras = TestCamera::create_ring(12);
    let fixture = SceneFixture::new("colmap text", &cameras);
    let expected = fixture.carve_hull("");
    write_occluded_views(&fixture, &cameras, &vec![create_disc_mask(60); 12], 0.0);
    assert_iou_above(&fixture, "", &expected, 0.9);
}

#[test]
fn hull_has_no_viewing_cones_when_ignore_mask_crops_object() {
    let cameras = TestCamera::create_ring(12);
    let fixture = SceneFixture::new("nerf", &cameras);
    let expected = fixture.carve_hull("");
    fixture.write_views("masks", &cameras, |_| create_mask(|_, y| y < 82));
    assert_iou_above(&fixture, "", &expected, 0.8);
}

#[test]
fn ignored_occluder_does_not_affect_mesh() {
    let cameras = TestCamera::create_ring(12);
    let create_bar_mask = |index: usize| create_mask(|x, y| y < 30 || x.abs_diff(14 + 12 * index) > 6);
    let masks: Vec<Frame> = (0..12).map(create_bar_mask).collect();
    for (format, flags) in [("colmap binary", ""), ("matrices", "--masks ignore")] {
        let fixture = SceneFixture::new(format, &cameras);
        let expected = fixture.carve_hull("");
        write_occluded_views(&fixture, &cameras, &masks, 255.0);
        assert_iou_above(&fixture, &format!("-o a.ply {flags}"), &expected, 0.88);
        let bytes = fs::read(fixture.path("a.ply")).unwrap();
        let header = String::from_utf8_lossy(&bytes[..400]);
        let vertex_count = header.lines().find_map(|line| line.strip_prefix("element vertex ")?.parse().ok()).unwrap();
        let vertices = bytes[header.find("end_header\n").unwrap() + 11..].chunks(27).take(vertex_count);
        // 190 is the value of an uncolored vertex, and no valid pixel has a higher green value.
        assert!(vertices.map(|vertex| vertex[25]).max().unwrap() <= 190);
    }
}

#[test]
fn alpha_is_used_as_silhouette_with_ignore_mask() {
    let cameras = TestCamera::create_ring(8);
    let fixture = SceneFixture::new("nerf", &cameras);
    let expected = fixture.carve_hull("");
    for (index, camera) in cameras.iter().enumerate() {
        let header = b"P7\nWIDTH 160\nHEIGHT 120\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n";
        let pixels: Vec<u8> = camera.render_mask().values.iter().flat_map(|&alpha| [255, alpha as u8]).collect();
        fixture.write(&format!("scene/images/{index}.png"), [&header[..], &pixels].concat());
    }
    fixture.write_views("masks", &cameras, |_| create_disc_mask(60));
    assert_iou_above(&fixture, "", &expected, 0.999);
}

#[test]
fn carve_rejects_contradictory_silhouettes() {
    let cameras = TestCamera::create_ring(12);
    let fixture = SceneFixture::new("matrices", &cameras);
    // Bounds that crop the hull are not a contradiction.
    assert_eq!(fixture.run_json("carve scene --grid 8 --bounds=0,0,0,0.2,0.2,0.2 --voxels a.npy")["cells"], 512);
    for (index, camera) in cameras.iter().enumerate() {
        let mask = camera.render_mask();
        let shifted = map_frame(mask.clone(), |x, y, _| mask.values[y * SIZE.width + (x + [18, 142][index % 2]) % 160]);
        shifted.write(fixture.path(&format!("scene/masks/{index}.png"))).unwrap();
    }
    let message = fixture.run_expecting_error("carve scene -o a.ply");
    assert!(message.contains("the silhouettes contradict each other") && message.contains("check the cameras"));
    assert!(!fixture.path("a.ply").exists());
    assert!(count_occupied(&fixture.carve_hull("--mend off")) > 0);
}

#[test]
fn consistency_error_names_single_outlier_view() {
    let cameras = TestCamera::create_ring(5);
    let fixture = SceneFixture::new("matrices", &cameras);
    create_disc_mask(6).write(fixture.path("scene/masks/3.png")).unwrap();
    let message = fixture.run_expecting_error("carve scene -o a.ply");
    assert!(message.contains("3.png: this view's silhouette contradicts the others"), "{message}");
}

#[test]
fn carve_requires_bounds_for_unbounded_hull() {
    let cameras: Vec<TestCamera> = [-0.3, 0.0, 0.3].map(|y| TestCamera::new([4.5, y, 0.5], [0.0; 3])).into();
    let fixture = SceneFixture::new("matrices", &cameras);
    let message = fixture.run_expecting_error("carve scene -o a.ply");
    assert!(message.contains("the hull is unbounded") && message.contains("--bounds"), "{message}");
    assert!(contains_solid(&fixture.carve_hull("")));
}
