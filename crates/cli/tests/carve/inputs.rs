//! Tests of unusual, incomplete and invalid scenes.

use std::fs;

use dimsight::frame::{Frame, Size};

use crate::synthetic_scene::*;

pub fn map_frame(mut frame: Frame, transform: impl Fn(usize, usize, f32) -> f32) -> Frame {
    let Size { width, height } = frame.size;
    frame
        .values
        .iter_mut()
        .enumerate()
        .for_each(|(index, value)| *value = transform(index % width, index / width % height, *value));
    frame
}

#[test]
fn camera_inside_bounds_does_not_carve_cells_behind_it() {
    let mut cameras = TestCamera::create_ring(8);
    let expected = SceneFixture::new("matrices", &cameras).carve_hull("");
    cameras.push(TestCamera::new([-1.0, -0.5, 0.0], [-2.0, -1.0, 0.0]));
    assert_eq!(cameras[8].render_mask().values.iter().sum::<f32>(), 0.0);
    assert!(SceneFixture::new("matrices", &cameras).carve_hull("--mend off") == expected);
}

#[test]
fn hull_has_no_extra_components_when_object_exceeds_frame() {
    let cameras: Vec<TestCamera> = TestCamera::create_ring(12)
        .into_iter()
        .enumerate()
        .map(|(index, camera)| TestCamera { focal_length: [200.0, 520.0][index % 2], ..camera })
        .collect();
    let fixture = SceneFixture::new("matrices", &cameras);
    let hull = fixture.carve_hull("");
    assert!(contains_solid(&hull));
    // These bounds lie mostly outside all views but at most one.
    let summary = fixture.run_json("carve scene --grid 240 --bounds=-6,-6,-6,6,6,6 --voxels wide.npy");
    assert!(
        summary["cells"].as_u64().unwrap().abs_diff(count_occupied(&hull) as u64) <= 2,
        "{summary} and {}",
        count_occupied(&hull)
    );
}

#[test]
fn hull_is_invariant_to_matrix_scale_and_handedness() {
    let cameras = TestCamera::create_ring(6);
    let fixture = SceneFixture::new("matrices", &cameras);
    let expected = fixture.carve_hull("");
    let carve_transformed = |transform: &dyn Fn(usize, [f64; 4]) -> [f64; 4]| {
        (0..6).for_each(|index| {
            fixture.write(
                &format!("scene/calib/{index}.txt"),
                format_matrix(cameras[index].compute_projection_matrix().map(|row| transform(index, row))),
            )
        });
        fixture.carve_hull("")
    };
    assert!(carve_transformed(&|index, row| row.map(|value| value * [-1.0, 1e-9, -3e7][index % 3])) == expected);
    let reflected = carve_transformed(&|_, [x, y, z, w]| [-x, y, z, w]);
    assert!(reflected.chunks(GRID_RESOLUTION * GRID_RESOLUTION).rev().flatten().eq(&expected));
}

#[test]
fn exif_rotation_is_not_applied() {
    let fixture = SceneFixture::new("colmap text", &TestCamera::create_ring(6));
    let expected = fixture.carve_hull("");
    let (png, jpeg) = (fixture.path("scene/images/2.png"), fixture.path("scene/images/2.jpg"));
    Frame::read(&png).unwrap().write(&jpeg).unwrap();
    fs::remove_file(png).unwrap();
    let exif_segment = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let jpeg_bytes = fs::read(&jpeg).unwrap();
    fs::write(&jpeg, [&jpeg_bytes[..2], exif_segment, &jpeg_bytes[2..]].concat()).unwrap();
    assert_eq!(Frame::read(&jpeg).unwrap().size, Size::new(SIZE.height, SIZE.width));
    assert!(fixture.carve_hull("") == expected);
}

#[test]
fn cameras_are_scaled_for_uniformly_resized_images() {
    let small_cameras = TestCamera::create_ring(6);
    let expected = SceneFixture::new("matrices", &small_cameras).carve_hull("");
    let large_cameras: Vec<TestCamera> = small_cameras
        .iter()
        .map(|&camera| TestCamera { size: Size::new(240, 180), focal_length: 300.0, ..camera })
        .collect();
    for (format, flags) in
        [("colmap binary", ""), ("nerf", ""), ("middlebury", ""), ("list", "--calibrated-size 240x180")]
    {
        let fixture = SceneFixture::new(format, &large_cameras);
        fixture.write_views("images", &small_cameras, TestCamera::render_photo);
        fixture.write_views("masks", &small_cameras, TestCamera::render_mask);
        assert!(compute_iou(&fixture.carve_hull(flags), &expected) > 0.999, "{format}");
    }
    let fixture = SceneFixture::new("nerf", &large_cameras);
    fixture.write_views(
        "images",
        &[TestCamera { size: Size::new(180, 180), ..small_cameras[0] }],
        TestCamera::render_photo,
    );
    assert!(
        fixture
            .run_expecting_error("carve scene -o a.ply")
            .contains("0.png: the image is 180x180, but its camera is for 240x180")
    );
}

#[test]
fn hull_is_invariant_to_mask_encoding() {
    let cameras = TestCamera::create_ring(6);
    let fixture = SceneFixture::new("matrices", &cameras);
    let expected = fixture.carve_hull("");
    for [background, object] in [[255.0, 0.0], [0.0, 1.0]] {
        fixture.write_views("masks", &cameras, |camera| {
            map_frame(camera.render_mask(), |_, _, value| if value > 0.0 { object } else { background })
        });
        assert!(fixture.carve_hull("") == expected);
    }
    fixture.write_views("masks", &cameras, |camera| {
        let sharp = camera.render_mask();
        let soft = sharp.resize(Size::new(80, 60)).resize(SIZE);
        map_frame(soft, |x, y, value| (0.4 * value + 0.6 * sharp.values[y * SIZE.width + x]).round())
    });
    assert!(fixture.carve_hull("") == expected);
    fs::remove_dir_all(fixture.path("scene/masks")).unwrap();
    for (index, camera) in cameras.iter().enumerate() {
        let header = b"P7\nWIDTH 160\nHEIGHT 120\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n";
        let pixels: Vec<u8> = camera.render_mask().values.iter().flat_map(|&opacity| [255, opacity as u8]).collect();
        fixture.write(&format!("scene/images/{index}.png"), [&header[..], &pixels].concat());
    }
    assert!(fixture.carve_hull("") == expected);
}

#[test]
fn repair_restores_hull_with_one_defective_mask() {
    let cameras = TestCamera::create_ring(12);
    let fixture = SceneFixture::new("matrices", &cameras);
    let expected = fixture.carve_hull("--mend off");
    assert!(fixture.carve_hull("") == expected);
    let assert_repairs = |is_erased: fn(usize, usize) -> bool| {
        fixture.write_views("masks", &cameras[..1], |camera| {
            map_frame(camera.render_mask(), |x, y, value| if is_erased(x, y) { 0.0 } else { value })
        });
        assert!(compute_iou(&fixture.carve_hull("--mend off"), &expected) < 0.95);
        assert!(
            compute_iou(&fixture.carve_hull(""), &expected) > 0.98,
            "{}",
            compute_iou(&fixture.carve_hull(""), &expected)
        );
    };
    assert_repairs(|x, y| (72..88).contains(&x) && (56..72).contains(&y));
    assert_repairs(|_, y| (56..64).contains(&y));
    assert!(
        fixture.run_json("carve scene --grid 16 -o a.ply")["notes"][0]
            .as_str()
            .unwrap()
            .contains("0.png: its mask omitted")
    );
    // Without photos, only the other silhouettes support a repair.
    fs::remove_dir_all(fixture.path("scene/images")).unwrap();
    assert_repairs(|_, y| y < 58);
}

#[test]
fn empty_hull_error_names_outlier_view() {
    for view_count in [3, 12] {
        let cameras = TestCamera::create_ring(view_count);
        let fixture = SceneFixture::new("matrices", &cameras);
        assert!(fixture.run_expecting_error("carve scene -o a.ply --bounds=5,5,5,6,6,6").contains("change --bounds"));
        map_frame(cameras[1].render_mask(), |_, _, _| 0.0).write(fixture.path("scene/masks/1.png")).unwrap();
        for flags in ["", GRID_FLAGS] {
            let error = fixture.run_expecting_error(&format!("carve scene -o a.ply {flags}"));
            assert!(error.contains("/1.png: the hull is empty: this view carves away"), "{error}");
        }
        assert!(!fixture.path("a.ply").exists());
    }
}

#[test]
fn carve_reports_incomplete_views_as_skipped() {
    let cameras = TestCamera::create_ring(7);
    for format in ["matrices", "stacked", "middlebury", "colmap binary", "nerf"] {
        let fixture = SceneFixture::new(format, &cameras[..6]);
        let get_skipped = || fixture.run_json("carve scene --grid 16 -o a.ply")["skipped"].to_string();
        assert_eq!(get_skipped(), "[]");
        fixture.write_views("images", &cameras, TestCamera::render_photo);
        assert!(get_skipped().contains(r#"6.png","reason":"no camera"#), "{format}: {}", get_skipped());
        ["images/6", "images/2", "masks/2", "masks/4"]
            .iter()
            .for_each(|name| fs::remove_file(fixture.path(&format!("scene/{name}.png"))).unwrap());
        let skipped = get_skipped().replace(".png", "");
        assert!(skipped.contains(r#"2","reason":"this view has a camera"#), "{format}: {skipped}");
        assert!(skipped.contains(r#"4","reason":"this view has no mask"#), "{format}: {skipped}");
    }
}

#[test]
fn carve_rejects_mismatched_mask_size() {
    let cameras = TestCamera::create_ring(4);
    let fixture = SceneFixture::new("matrices", &cameras);
    cameras[3].render_mask().resize(Size::new(80, 60)).write(fixture.path("scene/masks/3.png")).unwrap();
    assert!(
        fixture
            .run_expecting_error("carve scene -o a.ply")
            .contains("masks/3.png: the mask is 80x60, but its photo is 160x120")
    );
}

#[test]
fn carve_rejects_singular_camera() {
    let cameras = TestCamera::create_ring(4);
    let fixture = SceneFixture::new("matrices", &cameras);
    let [first, _, last] = cameras[2].compute_projection_matrix();
    fixture.write("scene/calib/2.txt", format_matrix([first, first, last]));
    assert!(
        fixture.run_expecting_error("carve scene -o a.ply").contains("calib/2.txt: line 3: the camera is singular")
    );
}

#[test]
fn carve_rejects_invalid_arguments() {
    let fixture = SceneFixture::new("colmap text", &TestCamera::create_ring(4));
    for (flags, message) in [
        ("-o a.obj", "use .ply, .glb or .stl"),
        ("-o a.ply --grid 5000", "use 2 to 1024"),
        ("-o a.ply --bounds=0,0,0,1,1", "invalid bounds '0,0,0,1,1'"),
        ("-o a.ply --bounds=0,0,0,1,-1,1", "zero, negative or non-finite volume"),
        ("--picture scene/images/1.png", "would replace an input"),
        ("--save-masks scene/images", "would replace an input"),
    ] {
        assert!(fixture.run_expecting_error(&format!("carve scene {flags}")).contains(message), "{flags}");
    }
    assert!(fixture.run_expecting_error("carve scene/images -o a.ply").contains("found no cameras"));
}

#[test]
fn carve_accepts_camera_directory_or_file_as_scene() {
    let fixture = SceneFixture::new("colmap text", &TestCamera::create_ring(4));
    for scene in ["scene/sparse/0", "scene/sparse/0/images.txt"] {
        assert_eq!(fixture.run_json(&format!("carve {scene} --grid 16 -o a.ply"))["views"], 4);
    }
}
